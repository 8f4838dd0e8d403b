"""Dagster assets and their checks. Algorithms live in the library."""
