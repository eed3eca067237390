"""The stored formats: schemas, file names, atomic writes, locks and migrations.

The schemas here describe files, and are separate from the classes that the other packages compute
with. Changing a schema in a way that an existing file would not satisfy needs a new
`FORMAT_VERSION` and a step in `migrations.py`.
"""
