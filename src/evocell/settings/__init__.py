"""Settings of each command: validation, presets, TOML files and typed keywords."""
