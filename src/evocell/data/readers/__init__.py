"""Readers, which list the examples of one data format as a `Source`.

To add a format, write a module that implements `base.Reader`, and add it to `registry.READERS`.
"""
