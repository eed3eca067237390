"""Encodings, which map architectures to fixed-length vectors."""
