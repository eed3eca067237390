"""Splits of class directories from lists of file names, and from the images' file names."""

import json

import pytest

from evocell.core.errors import UsageError

TRAIN_AND_TEST = ["train"] * 9 + ["test"] * 3


def write_list(sample, name, indices):
    sample.write_table(name, "", "{label}/img{index}.png", indices=indices)


@pytest.mark.parametrize("name", ["testing_list.txt", "testlist01.txt", "lists/test_files.lst"])
def test_single_list_gives_test_split(sample, name):
    sample.write_images("images/{label}/img{index}.png")
    write_list(sample, name, range(9, 12))
    assert sample.read_splits() == [""] * 9 + ["test"] * 3
    assert sample.read_dataset().warnings == ()


def test_several_folds_stop_until_one_is_selected(sample):
    sample.write_images("images/{label}/img{index}.png")
    write_list(sample, "trainlist01.txt", range(9))
    write_list(sample, "testlist01.txt", range(9, 12))
    assert sample.read_splits() == TRAIN_AND_TEST
    write_list(sample, "trainlist02.txt", range(3, 12))
    write_list(sample, "testlist02.txt", range(3))
    with pytest.raises(UsageError, match="'testlist01=test'"):
        sample.read_dataset()
    assert sample.read_splits(splits="testlist01=test") == TRAIN_AND_TEST


@pytest.mark.parametrize("is_single_file", [False, True])
def test_json_lists_give_splits(sample, is_single_file):
    sample.write_images("images/{label}/img{index}.png")
    lists = {"train": {}, "test": {}}
    for index, label in enumerate(sample.labels):
        lists[TRAIN_AND_TEST[index]].setdefault(label, []).append(f"{label}/img{index}")
    (sample.root / "meta").mkdir()
    for stem, document in ({"splits": lists} if is_single_file else lists).items():
        (sample.root / "meta" / f"{stem}.json").write_text(json.dumps(document))
    assert sample.read_splits() == TRAIN_AND_TEST


@pytest.mark.parametrize("name", ["test_errors.txt", "test.json"])
def test_warns_of_unused_file_with_split_word(sample, name):
    sample.write_images("images/{label}/img{index}.png")
    write_list(sample, name, range(9, 12))
    assert not any(sample.read_splits())
    (warning,) = sample.read_dataset().warnings
    assert name in warning


@pytest.mark.parametrize("stem", ["{split}_{index}", "{index}_{split}", "img-{split}-{index}"])
def test_file_names_give_splits_despite_a_stray_file(sample, stem):
    stems = [stem.format(split=split, index=index) for index, split in enumerate(TRAIN_AND_TEST)]
    stems[0] = "extra"
    sample.write_images(lambda index, label: f"{label}/{stems[index]}.png")
    assert sample.read_splits() == ["", *TRAIN_AND_TEST[1:]]
