"""Sub-networks of pretrained backbones: their modules, and how they inherit weights."""
