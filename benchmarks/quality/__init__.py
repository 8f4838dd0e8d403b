"""Quality of the default objective, beside frozen encoders and the peers."""
