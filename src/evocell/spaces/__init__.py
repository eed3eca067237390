"""Search spaces: architectures as immutable values. This package does not import torch."""
