import pytest

from evocell.core.errors import UsageError


@pytest.fixture
def records(sample):
    """CIFAR-10 records: one label byte, then the three channel planes."""
    return [
        bytes([index % 3]) + image.transpose(2, 0, 1).tobytes()
        for index, image in enumerate(sample.images)
    ]


def test_reads_cifar_10_batches(sample, records):
    for name, start in (("data_batch_1", 0), ("data_batch_2", 4), ("test_batch", 8)):
        (sample.root / f"{name}.bin").write_bytes(b"".join(records[start : start + 4]))
    (sample.root / "batches.meta.txt").write_text("blue\ngreen\nred\n\n")
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_splits() == ["train"] * 8 + ["test"] * 4


def test_reads_fine_or_coarse_cifar_100_labels(sample, records):
    coarse_label = bytes([7])
    (sample.root / "train.bin").write_bytes(b"".join(coarse_label + record for record in records))
    (sample.root / "fine_label_names.txt").write_text("blue\ngreen\nred")
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_dataset(label="coarse").classes == ("7",)


def test_rejects_file_with_partial_record(sample, records):
    (sample.root / "train.bin").write_bytes(b"".join(records))
    with pytest.raises(UsageError, match="is truncated"):
        sample.read_dataset()


def test_rejects_pickled_batches(sample):
    (sample.root / "data_batch_1").write_bytes(b"\x80\x02}q\x00.")
    with pytest.raises(UsageError, match="binary version"):
        sample.read_dataset()
