import io

import numpy as np
import pytest
from PIL import Image

from evocell.data.duplicates.signatures import compute_signatures
from evocell.inference.seen_images import SeenImages


def recompress(image):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=92)
    return Image.open(buffer)


OPERATIONS = {
    "resized": lambda image: image.resize((70, 70)),
    "recompressed": recompress,
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
}


@pytest.fixture
def count_unseen(load_named_images, tmp_path):
    """A function that stores `seen.npz` for some images, and counts the others that it passes."""

    def count(train_images, images, format_version=2):
        train, other = (
            load_named_images(part, np.arange(len(part)) % 2).fingerprints
            for part in (train_images, images)
        )
        if format_version == 1:
            stored = train[["digest", "label", "sketch"]].astype(
                [("digest", "<u8"), ("label", "<u4"), ("sketch", "u1", (16,))]
            )
            np.savez(tmp_path / "seen.npz", learned=stored, validated=stored[:0])
        else:
            SeenImages(compute_signatures(train), compute_signatures(train[:0])).write(tmp_path)
        return len(SeenImages.read(tmp_path).exclude_seen(other, np.arange(len(other))))

    return count


@pytest.mark.parametrize("format_version", [1, 2])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_excludes_copies_of_photos(make_photos, count_unseen, operation, format_version):
    photos = make_photos(30)
    copies = [OPERATIONS[operation](photo) for photo in photos[:20]]
    assert count_unseen(photos, copies + make_photos(7, seed=1), format_version) == 7


@pytest.mark.parametrize(("format_version", "min_count"), [(1, 198), (2, 200)])
def test_keeps_new_shots_from_a_fixed_camera(make_shots, count_unseen, format_version, min_count):
    assert count_unseen(make_shots(200)[0], make_shots(200, seed=1)[0], format_version) >= min_count


@pytest.mark.parametrize("operation", OPERATIONS)
def test_excludes_copies_of_shots_from_a_fixed_camera(make_shots, count_unseen, operation):
    shots, _ = make_shots(200)
    assert count_unseen(shots, [OPERATIONS[operation](shot) for shot in shots[:40]]) == 0
