"""Resolve the images that a source names to local files that are known to decode."""
