"""The default space: stages of residual cells, covering ResNets, ViTs and their hybrids."""
