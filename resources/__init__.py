"""Dagster resources: compute, MLflow and storage."""
