from collections import Counter

import pytest

from evocell.data.labels import match_labels, merge_label_spellings
from evocell.data.source import Example, Source


def make_source(counts_by_split):
    examples = [
        Example(image=None, label=label, name="", split=split)
        for split, counts in counts_by_split.items()
        for label in Counter(counts).elements()
    ]
    return Source(
        name="data",
        split_sizes=dict(Counter(example.split for example in examples)),
        iterate_examples=lambda step: iter(examples[::step]),
        classes=tuple(sorted({example.label for example in examples})),
    )


def count_labels(source):
    return Counter(example.label for example in source.iterate_examples(1))


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"cat": 20, "Cat": 1, "cat.": 1, "dog": 9}, {"cat": 22, "dog": 9}),
        ({"OK": 20, "ok": 1, "NG": 9}, {"OK": 21, "NG": 9}),
        ({"1": 20, "1.0": 4, "01": 1, "2": 9}, {"1": 25, "2": 9}),
        ({"sea lion": 9, "sea_lion": 2, "seal": 9}, {"sea lion": 11, "seal": 9}),
        ({"caf\xe9": 6, "cafe\u0301": 5, "tea": 5}, {"caf\xe9": 11, "tea": 5}),
        ({"yes": 6, "Yes": 5, "no": 6, "No": 5}, {"yes": 11, "no": 11}),
        ({"A": 9, "a": 9, "cat": 9, "Cat": 1}, {"A": 9, "a": 9, "cat": 10}),
    ],
    ids=str,
)
def test_merges_stray_spellings_and_reports_each(counts, expected):
    source = merge_label_spellings(make_source({None: counts}))
    assert count_labels(source) == expected
    assert set(source.classes) == set(expected)
    for label in counts.keys() - expected.keys():
        assert f"{label!r} ({counts[label]}) into" in source.warnings[0]


@pytest.mark.parametrize(
    "counts",
    [
        {"AA": 40, "Aa": 18, "aa": 2},
        {"A": 20, "a": 20, "O": 40, "o": 3},
        {"Co": 9, "CO": 7, "Ni": 9},
        {"0": 9, "00": 9, "000": 9},
        {"Polish": 9, "polish": 9, "wax": 9},
        {"Polish": 9, "polish": 9, "A": 9, "a": 9},
        {"AABB": 9, "AaBb": 9, "aabb": 3},
    ],
    ids=str,
)
def test_keeps_spellings_that_are_classes(counts):
    source = merge_label_spellings(make_source({None: counts}))
    assert count_labels(source) == counts
    assert "separate classes" in source.warnings[0]


@pytest.mark.parametrize(("name", "test_name"), [("Cat", "cat"), ("A", "a"), ("01", "1")])
def test_held_out_spelling_takes_the_training_name(name, test_name):
    source = make_source({"train": {name: 5, "x": 5}, "test": {test_name: 9, "x": 5}})
    assert count_labels(merge_label_spellings(source)) == {name: 14, "x": 10}


@pytest.mark.parametrize(
    ("names", "classes", "expected"),
    [
        (["Cat", "DOG", "fox"], ["cat", "dog"], {"Cat": "cat", "DOG": "dog"}),
        (["1.0", "02"], ["1", "2"], {"1.0": "1", "02": "2"}),
        (["AA", "Aa"], ["Aa", "aa"], {"Aa": "Aa"}),
        (["Aa", "aa"], ["aa", "bb"], {"aa": "aa"}),
        (["b"], ["A", "a", "B"], {}),
    ],
)
def test_matches_names_to_the_classes_of_a_model(names, classes, expected):
    assert match_labels(names, classes) == expected
