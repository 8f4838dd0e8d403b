"""Homophily, the ranking protocol, baselines and the benchmark."""
