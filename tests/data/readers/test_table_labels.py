import pytest

from evocell.core.errors import UsageError
from evocell.data.readers.registry import open_source


def write_labels(sample, labels, column="label"):
    sample.write_images("{index}.png")
    return sample.write_table(
        "labels.tsv",
        f"file\t{column}",
        lambda index, label: f"{index}.png\t{labels[index % len(labels)]}",
    )


@pytest.mark.parametrize(
    ("label", "column"), [("cat|dog", "label"), ("dog, cat", "label"), ("cat dog", "labels")]
)
def test_rejects_lists_of_classes(sample, label, column):
    with pytest.raises(UsageError, match=r"Line 4 .* several values"):
        open_source(write_labels(sample, ["cat", "dog", label], column))


@pytest.mark.parametrize(
    ("labels", "warning_count"),
    [
        (["cat", "dog", "hot dog"], 0),
        (["+", "-", "+/-"], 0),
        (["orange", "juice", "orange juice"], 1),
        (["cat", "dog", "cat/dog"], 1),
        (["1", "5", "1,5"], 1),
    ],
)
def test_keeps_class_that_contains_other_names(sample, labels, warning_count):
    source = open_source(write_labels(sample, labels))
    assert {example.label for example in source.iterate_examples(1)} == set(labels)
    assert len(source.warnings) == warning_count


@pytest.mark.parametrize(("training_label", "expected_count"), [("0", 8), ("-1", 12)])
def test_excludes_hidden_test_labels(sample, training_label, expected_count):
    cells = [f"{training_label}\ttrain", "1\ttrain", "-1\ttest"]
    source = open_source(write_labels(sample, cells, "label\tsplit"))
    assert len(list(source.iterate_examples(1))) == expected_count


@pytest.mark.parametrize(
    ("class_list", "warning_count"), [("cat\ndog\nfox", 1), ("0 cat\n1 dog\n2 fox", 0)]
)
def test_reports_mapping_if_labels_may_be_one_based(sample, class_list, warning_count):
    sample.write_images("{index}.png")
    sample.write_table("train.txt", "", lambda index, label: f"{index}.png {1 + index % 2}")
    (sample.root / "classes.txt").write_text(class_list)
    warnings = open_source(sample.root).warnings
    assert sum("1=dog, 2=fox" in warning for warning in warnings) == warning_count


def test_selected_column_keeps_combinations_as_classes(sample):
    sample.write_images("{index}.png")
    labels = ("cat", "cat|dog", "dog")
    sample.write_table(
        "labels.csv", "file,labels", lambda index, label: f"{index}.png,{labels[index % 3]}"
    )
    dataset = sample.read_dataset(label="labels")
    assert dataset.classes == labels
    assert "'cat|dog'" in dataset.warnings[0]
