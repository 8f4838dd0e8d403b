"""MLflow: its store, the registered encoders, and what serves them."""
