"""How fast dumps become graphs. Run `python -m benchmarks.ingest.products` or `.amazon`."""
