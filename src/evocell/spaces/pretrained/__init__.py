"""The `pretrained` space: sub-networks of timm backbones, which inherit their weights."""
