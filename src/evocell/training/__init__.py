"""The training loop, with its recipes, optimizers and data augmentation.

`trainer.Trainer` is the entry point: it runs a `job.TrainingJob` and returns a
`job.TrainingResult`. This package depends only on torch, numpy and Pillow.
"""
