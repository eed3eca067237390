"""The cell space of NSGA-ViT (Becker, 2023)."""
