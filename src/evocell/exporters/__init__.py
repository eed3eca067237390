"""Conversion of trained models to deployment formats."""
