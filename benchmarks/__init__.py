"""Benchmarks. Each checks its results, then times every engine in the same run."""
