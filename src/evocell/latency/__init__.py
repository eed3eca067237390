"""Latency measurement, and the cost model that estimates latency from a few measurements."""
