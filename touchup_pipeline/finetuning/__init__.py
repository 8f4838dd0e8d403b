"""Train an encoder on a graph's edges."""
