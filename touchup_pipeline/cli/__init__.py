"""The `touchup` command."""
