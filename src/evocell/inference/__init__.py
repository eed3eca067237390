"""Running a saved model with onnxruntime. This package does not import torch."""
