"""Recognize a dump or a folder of tables, and read it into nodes and links."""
