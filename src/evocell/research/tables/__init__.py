"""Readers of tabular and surrogate NAS benchmarks. They do not import torch."""
