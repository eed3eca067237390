"""Reading, decoding and splitting labeled images. Nothing here imports torch.

Data passes through three stages:

1. `readers.registry.open_source` lists the examples of any supported format as a `Source`.
2. `dataset.load_images` decodes a `Source` into an `ImageDataset`, caching large ones on disk.
3. `splits.split_dataset` divides an `ImageDataset` into a `SplitDataset` without data leakage,
   keeping together the groups that `duplicates` finds.

For images of more than 8 bits, `scale_estimation` then derives one intensity scale from the
training split, and stage 2 is repeated with it.
"""
