import pytest

from evocell.core.errors import UsageError


@pytest.mark.parametrize(
    "template",
    [
        "my photos/写真/{label}/ünï {index}.png",
        "{label}/2024/day {index}/a.PNG",
        "{label}/{index}.JPG",
        "{label}/{index}",
        "{label}/{index}.jpg_large",
        "train/{label}/{index}.png",
    ],
)
def test_finds_images_at_any_depth_and_ignores_system_files(sample, template):
    for path in sample.write_images(template):
        file = sample.root / path
        for name in (".DS_Store", f"._{file.name}", "Thumbs.db", "desktop.ini", "LICENSE"):
            file.with_name(name).write_bytes(b"\0\5\x16\7 not an image")
    sample.write_images("__MACOSX/{label}/{index}.png")
    sample.write_images(".ipynb_checkpoints/{index}.png")
    sample.write_images("@eaDir/{index}.jpg")
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_dataset().warnings == ()


@pytest.mark.parametrize(
    ("train_directory", "held_out_directory", "expected_split"),
    [
        ("Train", "Testing", "test"),
        ("wrapper/TRAINING", "wrapper/validation", "valid"),
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
        ("training_set", "val set", "valid"),
        ("train/images", "valid/images", "valid"),
    ],
)
def test_detects_split_directories(sample, train_directory, held_out_directory, expected_split):
    directories = [train_directory] * 10 + [held_out_directory] * 2
    sample.write_images(lambda index, label: f"{directories[index]}/{label}/{index}.png")
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_splits() == ["train"] * 10 + [expected_split] * 2


@pytest.mark.parametrize("directory", ["test", "test1", "test/test", "test/unknown", "seg_pred/x"])
def test_excludes_unlabeled_images_with_warning(sample, directory):
    sample.write_images("train/{label}/{index}.png")
    sample.write_images(directory + "/{index}.png")
    assert sample.read_pairs() == sample.expected_pairs
    (warning,) = sample.read_dataset().warnings
    assert warning.startswith("Excluded 12 images that are in no class directory")


def test_only_class_of_held_out_split_is_not_a_wrapper(sample):
    splits = ["test"] + ["train"] * 11
    sample.write_images(lambda index, label: f"{splits[index]}/{label}/day{index}/{index}.png")
    assert sample.read_pairs() == sample.expected_pairs


@pytest.mark.parametrize(
    "classes",
    [("bus", "car", "train"), ("flask", "test tube", "train station"), ("2", "7", "10")],
)
@pytest.mark.parametrize("template", ["{}/{index}.png", "{}/session{index}/{index}.png"])
def test_keeps_class_names_that_resemble_splits_or_numbers(sample, classes, template):
    sample.write_images(lambda index, label: template.format(classes[index % 3], index=index))
    assert sample.read_dataset().classes == classes


@pytest.mark.parametrize("directories", [("train", "test"), ("train_images", "test_images")])
def test_rejects_split_directories_without_labels(sample, directories):
    sample.write_images(lambda index, label: f"{directories[index % 2]}/{index}.png")
    with pytest.raises(UsageError, match="no class directories and no label table"):
        sample.read_dataset()


def test_group_option_matches_relative_paths(sample):
    sample.write_images("{label}/{index}.png")
    assert sample.read_dataset(group=r"^(\w+)/").groups.tolist() == [0] * 4 + [1] * 4 + [2] * 4


def test_follows_symbolic_links_except_cycles(sample, tmp_path):
    sample.write_images("../store/{label}/{index}.png")
    try:
        for label in set(sample.labels):
            (sample.root / label).symlink_to(tmp_path / "store" / label, target_is_directory=True)
    except OSError:
        pytest.skip("needs permission to create symbolic links")
    (sample.root / "red" / "parent").symlink_to(sample.root, target_is_directory=True)
    (sample.root / "red" / "self").symlink_to("self")
    (sample.root / "red" / "broken.png").symlink_to("missing.png")
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_dataset().skipped_names == ("red/broken.png",)
