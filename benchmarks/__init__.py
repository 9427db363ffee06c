"""Benchmarks: each module prints the figures of one topic."""
