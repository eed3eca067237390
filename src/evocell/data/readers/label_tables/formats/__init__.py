"""Parsers of label table files. A new format needs one module and one entry in `registry`."""
