"""Tools for NAS research: strategies on tabular benchmarks, and encoder pretraining."""
