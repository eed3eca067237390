"""The remedies that errors suggest for ambiguous or unsupported data."""

import pytest

from evocell.core.errors import UsageError


@pytest.mark.parametrize(("name", "image_count"), [("learn", 6), ("study", 9)])
def test_suggests_likeliest_training_directory(sample, name, image_count):
    directories = [name] * image_count + ["exam"] * (12 - image_count)
    sample.write_images(lambda index, label: f"{directories[index]}/{label}/{index}.png")
    with pytest.raises(UsageError, match=f"'{name}=train,exam=test'"):
        sample.read_dataset()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("train.zip", "test.zip"), r"each of its archives \(test.zip, train.zip\)"),
        (("cat/0.npy", "dog/1.npy"), "save each image as PNG or TIFF"),
    ],
)
def test_hint_applies_to_all_files(sample, names, message):
    for name in names:
        (sample.root / name).parent.mkdir(exist_ok=True)
        (sample.root / name).touch()
    with pytest.raises(UsageError, match=message):
        sample.read_dataset()
