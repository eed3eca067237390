"""Encodings that are learned from the graphs of a space, without accuracy labels."""
