"""Knowledge distillation: running an ONNX teacher to compute targets for student networks."""
