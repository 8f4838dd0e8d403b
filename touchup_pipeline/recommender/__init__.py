"""Retrieve candidates, rank them, and store both steps as a version's index."""
