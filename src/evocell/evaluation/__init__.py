"""Metrics that compare predictions with labels. This package does not import torch."""
