"""The rows of docs/speed.md that need no GPU."""
