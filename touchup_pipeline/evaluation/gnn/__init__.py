"""The benchmark's trained models: GNNs and the linear probe."""
