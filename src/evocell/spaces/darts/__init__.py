"""The cell space of DARTS (Liu et al., 2019), which NAS-Bench-301 models."""
