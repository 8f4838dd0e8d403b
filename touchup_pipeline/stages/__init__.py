"""The work of each asset: from stored inputs to a folder and a record of metrics."""
