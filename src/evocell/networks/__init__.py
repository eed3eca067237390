"""Torch modules built from architectures.

Images and feature maps have shape (batch, channel, height, width). Token sequences have shape
(batch, token, channel). The names of attributes that hold tensors or submodules are keys of stored
weights and must not change.
"""
