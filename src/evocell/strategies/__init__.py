"""Search strategies, which propose the next architecture. They do not depend on training."""
