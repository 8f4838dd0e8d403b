"""Answer from a registered version: in Python, on the command line and over HTTP."""
