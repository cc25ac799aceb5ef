"""Benchmarks beside peers. Run `python -m benchmarks --help` in the repository root."""
