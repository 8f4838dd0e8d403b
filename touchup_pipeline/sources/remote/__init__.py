"""Tables on a file server or in a database, which are copied before they are read."""
