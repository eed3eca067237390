"""Pretrained timm backbones: their names, their metadata and their verified weight files."""
