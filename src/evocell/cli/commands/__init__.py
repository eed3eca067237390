"""The subcommands. Each calls the API function of the same name and prints its result.

The docstring of a subcommand is its help text. A subcommand with a `context` forwards its
parameters through `collect_keywords`.
"""
