"""Splits in directory layouts, and layouts that only resemble splits."""

import re

import pytest

from evocell.core.errors import UsageError

TRAIN_AND_TEST = ["train"] * 9 + ["test"] * 3


def write_two_splits(sample, template, names):
    """Write nine images to the first of `names`, and three to the second."""
    sample.write_images(
        lambda index, label: template.format(split=names[index >= 9], label=label, index=index)
    )


@pytest.mark.parametrize(
    "template",
    [
        "{split}/{label}/{index}.png",
        "{label}/{split}/{index}.png",
        "data/{label}/day/{split}/{index}.png",
        "{label}_{split}/{index}.png",
        "{label}/{split}_{index}.png",
    ],
)
@pytest.mark.parametrize(
    "names",
    [("trainset", "testset"), ("Train", "eval"), ("entraînement", "holdout"), ("训练集", "测试集")],
)
def test_keeps_named_splits_at_any_level(sample, template, names):
    write_two_splits(sample, template, names)
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_splits() == TRAIN_AND_TEST


@pytest.mark.parametrize(
    ("names", "expected_roles"),
    [
        (("dev", "eval"), ["valid", "test"]),
        (("eval", "test"), ["valid", "test"]),
        (("eval", "holdout"), ["valid", "test"]),
        (("val2017", "hold_out"), ["valid", "test"]),
    ],
)
def test_infers_role_from_other_splits(sample, names, expected_roles):
    directories = ["train"] * 6 + [names[0]] * 3 + [names[1]] * 3
    sample.write_images(lambda index, label: f"{directories[index]}/{label}/{index}.png")
    assert sample.read_splits()[5::3] == ["train", *expected_roles]


@pytest.mark.parametrize(
    ("template", "names"),
    [
        ("{split}/{label}/{index}.png", ("oefenen", "toets")),
        ("{split}/{label}/{index}.png", ("train", "other")),
        ("{split}/{label}/{index}.png", ("fold1", "fold2")),
        ("{label}/{split}/{index}.png", ("train", "other")),
    ],
)
def test_ambiguous_roles_stop_until_option_is_set(sample, template, names):
    write_two_splits(sample, template, names)
    with pytest.raises(UsageError, match=re.escape("splits (--splits)")):
        sample.read_dataset()
    splits = f"{names[0]}=train,{names[1]}=test"
    assert sample.read_pairs(splits=splits) == sample.expected_pairs
    assert sample.read_splits(splits=splits) == TRAIN_AND_TEST


@pytest.mark.parametrize("name", ["extra", "holdout"])
def test_third_directory_with_same_classes_needs_a_role(sample, name):
    directories = ["train"] * 6 + [name] * 3 + ["test"] * 3
    sample.write_images(lambda index, label: f"{directories[index]}/{label}/{index}.png")
    with pytest.raises(UsageError, match=rf"ambiguous \({name}\); set splits"):
        sample.read_dataset()
    assert sample.read_splits(splits=f"{name}=val")[6:9] == ["valid"] * 3


def test_wildcard_assigns_role_to_many_directories(sample):
    sample.write_images(lambda index, label: f"patient{index // 3}/{label}/{index}.png")
    assert sample.read_splits(splits="*=train,patient3=test") == TRAIN_AND_TEST


def test_splits_none_makes_top_level_directories_classes(sample):
    write_two_splits(sample, "{split}/{label}/{index}.png", ("shirt", "sock"))
    assert sample.read_dataset(splits="none").classes == ("shirt", "sock")


@pytest.mark.parametrize(
    "classes", [("bus", "train"), ("invalid", "valid"), ("flask", "test tube", "train station")]
)
@pytest.mark.parametrize("conditions", [("day", "night"), ("camera1", "camera2"), ("2023", "2024")])
def test_classes_with_same_subdirectories_are_not_splits(sample, classes, conditions):
    sample.write_images(
        lambda index, label: f"{classes[index % len(classes)]}/{conditions[index // 6]}/{index}.png"
    )
    assert sample.read_dataset().classes == classes
    assert not any(sample.read_splits())


def test_class_named_train_has_splits_below_it(sample):
    classes = ("bus", "car", "train")
    sample.write_images(
        lambda index, label: f"{classes[index % 3]}/{TRAIN_AND_TEST[index]}/{index}.png"
    )
    assert sample.read_dataset().classes == classes
    assert sample.read_splits() == TRAIN_AND_TEST


@pytest.mark.parametrize(
    ("template", "names"),
    [
        ("{split}/{label}/{index}.png", (".", "test")),
        ("{split}/{label}/{index}.png", ("photos", "test")),
        ("{label}/{split}/{index}.png", (".", "test")),
    ],
)
def test_keeps_test_split_without_train_directory(sample, template, names):
    write_two_splits(sample, template, names)
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_splits()[9:] == ["test"] * 3


def test_finds_data_set_beside_unrelated_images(sample):
    write_two_splits(sample, "data/{split}/{label}/{index}.png", ("train", "test"))
    sample.write_images("docs/{index}.png")
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_splits() == TRAIN_AND_TEST


def test_rejects_several_data_sets(sample):
    for name in ("color", "cropped"):
        write_two_splits(sample, name + "/{split}/{label}/{index}.png", ("train", "test"))
    with pytest.raises(UsageError, match="several data sets"):
        sample.read_dataset()


@pytest.mark.parametrize(
    ("splits", "message"), [("tset=test", "no such split"), ("test=later", "invalid entry")]
)
def test_rejects_mistyped_splits_option(sample, splits, message):
    write_two_splits(sample, "{split}/{label}/{index}.png", ("train", "test"))
    with pytest.raises(UsageError, match=message):
        sample.read_dataset(splits=splits)


@pytest.mark.parametrize(
    ("train_directory", "table", "header", "row", "options"),
    [
        ("train", "val.csv", "id,Class", "v{index},{label}", {}),
        ("train", "val.csv", "id,kind", "v{index},{label}", {"label": "kind"}),
        ("train", "val/val_annotations.txt", "", "v{index}.png\t{label}\t0\t{index}", {}),
        ("train", "val/metadata.csv", "file_name,label", "images/v{index}.png,{label}", {}),
        (".", "labels.csv", "id,label", "v{index},{label}", {}),
    ],
)
def test_table_labels_flat_split(sample, train_directory, table, header, row, options):
    templates = [train_directory + "/{label}/{index}.png", "val/images/v{index}.png"]
    sample.write_images(lambda index, label: templates[index >= 9].format(index=index, label=label))
    sample.write_table(table, header, row, indices=range(9, 12))
    assert sample.read_pairs(**options) == sample.expected_pairs
    assert sample.read_splits(**options)[9:] == ["valid"] * 3
    assert sample.read_dataset(**options).warnings == ()


def test_rejects_flat_split_whose_labels_are_not_classes(sample):
    sample.write_images(
        lambda index, label: f"train/{label}/{index}.png" if index < 9 else f"val/v{index}.png"
    )
    sample.write_table("val.csv", "id,label", "v{index},{index}", indices=range(9, 12))
    with pytest.raises(UsageError, match="but the class directories are blue, green, red"):
        sample.read_dataset()


def test_table_gives_splits_of_class_directories(sample):
    sample.write_images("{label}/{index}.png")
    sample.write_table(
        "splits.csv",
        "path,part",
        lambda index, label: f"{label}/{index}.png,{TRAIN_AND_TEST[index]}",
    )
    assert sample.read_splits() == TRAIN_AND_TEST
