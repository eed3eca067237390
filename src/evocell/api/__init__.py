"""The public functions, one to a module. Each validates its input before it imports torch."""
