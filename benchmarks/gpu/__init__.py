"""Check and time every GPU path, with random weights of the real architectures."""
