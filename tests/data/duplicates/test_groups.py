import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from evocell.data.duplicates import content_links, neighbors
from evocell.data.duplicates.groups import find_duplicate_groups
from evocell.data.splits import split_dataset

SYMMETRIES = list(Image.Transpose)


def recompress(image):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=80)
    return Image.open(buffer)


def augment(image, rng):
    """Rotate, crop, recolor and add noise."""
    side = image.width * rng.uniform(0.85, 1)
    left, top = rng.uniform(0, image.width - side, 2)
    rotated = image.rotate(rng.uniform(-8, 8), Image.Resampling.BILINEAR)
    cropped = rotated.resize(image.size, box=(left, top, left + side, top + side))
    pixels = np.asarray(ImageEnhance.Brightness(cropped).enhance(rng.uniform(0.8, 1.2)))
    return Image.fromarray((pixels + rng.normal(0, 2, pixels.shape)).clip(0, 255).astype(np.uint8))


def make_frames(photo, frame_count, step):
    """Return the frames of a pan across `photo`."""
    return [photo.crop((step * index, 0, step * index + 64, 64)) for index in range(frame_count)]


def get_split_names(splits):
    names = np.full(len(splits.dataset.labels), "excluded")
    names[splits.train_indices] = "train"
    names[splits.valid_indices] = "valid"
    names[splits.test_indices] = "test"
    return names


@pytest.fixture
def check_groups(load_named_images, list_partition):
    def check(images, labels, expected_ids, names=None):
        groups = find_duplicate_groups(load_named_images(images, labels, names))
        assert list_partition(groups.group_ids) == list_partition(expected_ids)

    return check


def test_groups_all_symmetries_across_labels(make_photos, check_groups):
    photos = make_photos(21)
    copies = [
        recompress(photo.transpose(SYMMETRIES[index % 7]).resize((60, 60)))
        for index, photo in enumerate(photos)
    ]
    check_groups(photos + copies, np.arange(42) % 2, np.arange(42) % 21)


def test_groups_copies_when_the_search_is_approximate(make_photos, check_groups, monkeypatch):
    monkeypatch.setattr(neighbors, "MAX_EXHAUSTIVE_COUNT", 100)
    monkeypatch.setattr(content_links, "MAX_EXHAUSTIVE_COUNT", 100)
    monkeypatch.setattr(content_links, "_QUICK_LEAF_SIZE", 64)
    photos = make_photos(100)
    copies = [photo.transpose(SYMMETRIES[index % 7]) for index, photo in enumerate(photos)]
    check_groups(photos + copies, np.arange(200) % 2, np.arange(200) % 100)


@pytest.mark.parametrize("copy_count", [3, 14])
def test_groups_augmented_copies_by_content(make_photos, load_named_images, copy_count):
    rng = np.random.default_rng(0)
    source_ids = np.arange(10).repeat(copy_count)
    photos = make_photos(10)
    dataset = load_named_images([augment(photos[i], rng) for i in source_ids], source_ids % 2)
    group_ids = find_duplicate_groups(dataset).group_ids
    is_grouped = group_ids[:, None] == group_ids
    has_same_source = source_ids[:, None] == source_ids
    assert is_grouped[has_same_source].mean() > 0.97
    assert not is_grouped[~has_same_source].any()


@pytest.mark.parametrize(("step", "name_format"), [(1, None), (5, "{label}/{index:04}.jpg")])
def test_groups_video_frames_by_content(make_photos, check_groups, step, name_format):
    frames = [
        frame for photo in make_photos(8, resolution=140) for frame in make_frames(photo, 15, step)
    ]
    clip_ids = np.arange(120) // 15
    names = name_format and [
        name_format.format(label=clip_id % 2, index=index) for index, clip_id in enumerate(clip_ids)
    ]
    check_groups(frames, clip_ids % 2, clip_ids, names)


@pytest.mark.parametrize(
    "name_format",
    [
        "{label}/leaf{source}_jpg.rf.{token}.jpg",
        "{label}/output/{label}_original_{source}.jpg_{copy:08}-1111-2222-3333-444444444444.jpg",
        "{label}/{source}_aug_{copy}.png",
        "{label}/leaf{source}{operation}.png",
        "{label}/{copy_prefix}leaf{source}.png",
        "{label}/aug_{copy}_leaf{source}.png",
        "{label}/clip{source}_frame_{copy:04}.jpg",
        "{label}/clip{source}/frame{copy}.jpg",
        "{label}/clip{source}_mp4-{copy}_jpg.rf.{token}.jpg",
    ],
)
def test_certain_names_group_images_whatever_their_content(make_photos, check_groups, name_format):
    source_ids = np.arange(24) // 3
    names = [
        name_format.format(
            label=source % 2,
            # Each class has the same numbers.
            source=source // 2,
            copy=index % 3,
            token=f"{index:032x}",
            operation=["", "_flip", "-rot90 - Copy (2)"][index % 3],
            copy_prefix=["", "Copy of ", "Copy (2) of "][index % 3],
        )
        for index, source in enumerate(source_ids)
    ]
    check_groups(make_photos(24), source_ids % 2, source_ids, names)


@pytest.mark.parametrize(
    "name_format",
    [
        "{label}/IMG_{index:04}.jpg",
        "{label}/{label}_{index}.jpg",
        "{label}/Breed{family}_{index}.jpg",
        "{label}/photo ({index}).jpg",
        "{label}/trip{family} ({index}).jpg",
        "{label}/image_jpg.rf.{index:032x}.jpg",
        "{label}/class{label}_jpg.rf.{index:032x}.jpg",
        "{label}/{family}_jpg.rf.{index:032x}.jpg",
        "{label}/frame_{index:04}.jpg",
        "{label}/class{label}_crop_{index}.jpg",
        "{label}/aug_0_{index}.jpg",
    ],
)
def test_names_do_not_group_distinct_photos(make_photos, check_groups, name_format):
    names = [
        name_format.format(label=index % 2, family=index // 6, index=index) for index in range(48)
    ]
    check_groups(make_photos(48), np.arange(48) % 2, np.arange(48), names)


@pytest.mark.parametrize(
    "name_format",
    ["IMG_{source}_jpg.rf.{index:032x}.jpg", "aug_{source}_{index}.png", "s{source} ({index}).jpg"],
)
def test_weak_names_group_altered_copies_if_content_confirms_the_convention(
    make_photos, check_groups, name_format
):
    rng = np.random.default_rng(0)
    photos = make_photos(12)
    source_ids = np.arange(36) // 3
    images = [augment(photos[source], rng) for source in source_ids]
    images[0] = photos[0].rotate(45)
    names = [name_format.format(source=index // 3, index=index) for index in range(36)]
    check_groups(images, source_ids % 2, source_ids, names)


def test_roboflow_sources_that_shared_a_name_stay_apart(make_photos, check_groups):
    photos = make_photos(12)
    images = [photo.transpose(symmetry) for photo in photos for symmetry in SYMMETRIES[:2]]
    source_ids = np.arange(24) // 2
    stems = ["shared" if source in (0, 2) else f"leaf{source}" for source in source_ids]
    names = [f"{stem}_jpg.rf.{index:032x}.jpg" for index, stem in enumerate(stems)]
    check_groups(images, source_ids % 2, source_ids, names)


@pytest.mark.parametrize("has_test_split", [False, True])
def test_fixed_camera_shots_are_distinct(make_shots, load_named_images, has_test_split):
    images, labels = make_shots(80)
    names = [f"{label}/IMG_{index:04}.jpg" for index, label in enumerate(labels)]
    provided_splits = ["train"] * 60 + ["test" if has_test_split else "train"] * 20
    splits = split_dataset(load_named_images(images, labels, names, provided_splits))
    assert len(set(splits.group_ids)) == 80
    assert "fixed camera" in splits.dataset.warnings[0]


def test_excludes_training_copies_of_held_out_images(make_photos, load_named_images):
    photos = make_photos(30)
    images = [*photos, photos[0].transpose(SYMMETRIES[2]), *make_photos(1, seed=1)]
    names = [f"train/leaf{index}.png" for index in range(30)] + ["test/x.png", "test/leaf1_aug.png"]
    dataset = load_named_images(images, np.arange(32) % 2, names, ["train"] * 30 + ["test"] * 2)
    splits = split_dataset(dataset)
    assert np.flatnonzero(get_split_names(splits) == "excluded").tolist() == [0, 1]
    assert [exclusion.name for exclusion in splits.dataset.exclusions] == names[:2]


def test_warning_names_copies_with_different_labels(make_photos, load_named_images):
    photos = make_photos(20)
    labels = ["cat", "dog"] * 10 + ["dog"]
    names = [f"{index}.png" for index in range(21)]
    dataset = load_named_images([*photos, photos[0].transpose(SYMMETRIES[0])], labels, names)
    expected = "1 image has copies with different labels: 0.png (cat) and 20.png (dog)."
    assert split_dataset(dataset).dataset.warnings == (expected,)


@settings(max_examples=10)
@given(
    copies=st.lists(st.tuples(st.integers(0, 23), st.sampled_from(SYMMETRIES)), max_size=20),
    name_format=st.sampled_from(["IMG_{}.jpg", "photo ({}).png", "image_jpg.rf.{:032x}.jpg"]),
    seed=st.integers(0, 2**32),
)
def test_copies_follow_their_originals_in_any_order_and_under_any_names(
    make_photos, load_named_images, copies, name_format, seed
):
    photos = make_photos(24)
    images = photos + [recompress(photos[source].transpose(turn)) for source, turn in copies]
    source_ids = np.array([*range(24), *(source for source, _ in copies)])
    rng = np.random.default_rng(seed)

    def split_in_random_order():
        order = rng.permutation(len(images))
        names = [name_format.format(number) for number in rng.permutation(len(images))]
        dataset = load_named_images([images[i] for i in order], source_ids[order] % 2, names)
        return get_split_names(split_dataset(dataset))[np.argsort(order)]

    split_names = split_in_random_order()
    np.testing.assert_array_equal(split_names, split_names[source_ids])
    np.testing.assert_array_equal(split_names, split_in_random_order())
