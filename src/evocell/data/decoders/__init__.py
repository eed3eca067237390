"""Decoders of image files and arrays. `registry.read_native_image` selects one by content."""
