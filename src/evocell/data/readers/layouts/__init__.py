"""Inference of labels and splits from relative image paths, without file access.

`assignment.assign_labels_and_splits` is the entry point.
"""
