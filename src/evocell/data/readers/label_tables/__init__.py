"""Label tables: files that list image file names and their labels.

`discovery` finds them in a directory, a parser in `formats` turns one into `rows`, `layout` detects
its header and file name column, `table` holds the result, `path_resolver` maps its names to image
files, and `examples` combines tables into a `Source`.
"""
