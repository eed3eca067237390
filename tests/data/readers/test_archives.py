import io
import os
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from evocell.core.errors import UsageError
from evocell.data.readers import archives

pytestmark = pytest.mark.usefixtures("cache_directory")


def make_archive(sample, archive_format):
    """Archive `sample.root`, including the directory itself, and return the archive's path."""
    base_name = sample.root.with_name("photos")
    return shutil.make_archive(base_name, archive_format, sample.root.parent, sample.root.name)


def make_tar(sample, extra_members):
    """Archive the contents of `sample.root` and empty `(name, type, link target)` members."""
    file = sample.root.with_name("photos.tar")
    with tarfile.open(file, "w") as archive:
        archive.add(sample.root, ".")
        for name, member_type, target in extra_members:
            member = tarfile.TarInfo(name)
            member.type = member_type
            member.linkname = target
            archive.addfile(member, io.BytesIO())
    return file


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("layout", ["class_directories", "label_table", "npz"])
def test_reads_every_layout_from_every_archive_format(sample, layout, archive_format):
    if layout == "class_directories":
        sample.write_images("{label}/{index}.png")
    elif layout == "label_table":
        sample.write_images("train/{index}.png")
        sample.write_table("labels.csv", "id,label", "{index},{label}")
    else:
        np.savez(sample.root / "arrays.npz", images=sample.images, labels=sample.labels)
    archive = make_archive(sample, archive_format)
    assert sample.read_pairs(archive) == sample.expected_pairs
    assert sample.read_dataset(archive).name == archive


def test_images_option_accepts_archive(sample, tmp_path):
    sample.write_images("{index}.png")
    sample.write_table("../labels.csv", "id,label", "{index},{label}")
    archive = make_archive(sample, "zip")
    shutil.rmtree(sample.root)
    assert sample.read_pairs(tmp_path / "labels.csv", images=archive) == sample.expected_pairs


def test_error_names_archive_instead_of_cache_directory(sample):
    sample.write_images("{index}.png")
    with pytest.raises(UsageError, match=r"and \S*photos\.zip has none"):
        sample.read_dataset(make_archive(sample, "zip"), label="species")


def test_decodes_zip_names_from_windows_and_macos(sample, tmp_path):
    file = tmp_path / "PHOTOS.ZIP"
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("photos\\", "")
        for path in sample.write_images("{label}/{index}.png"):
            archive.write(sample.root / path, "photos\\" + path.replace("/", "QQQ\\"))
            archive.writestr(f"__MACOSX/photos/{path}", "")
    # Insert decomposed UTF-8 without setting the UTF-8 flag.
    file.write_bytes(file.read_bytes().replace(b"QQQ", "e\u0301".encode()))
    assert sample.read_dataset(file).classes == ("blueé", "greené", "redé")


def test_unchanged_archive_is_not_extracted_again(sample, monkeypatch):
    sample.write_images("{label}/{index}.png")
    archive = make_archive(sample, "zip")
    sample.read_dataset(archive)
    monkeypatch.setattr(archives, "_extract_members", None)
    assert sample.read_pairs(archive) == sample.expected_pairs


def test_changed_archive_replaces_extracted_files(sample, cache_directory):
    sample.write_images("{label}/{index}.png")
    sample.read_dataset(make_archive(sample, "zip"))
    (sample.root / "red" / "2.png").unlink()
    assert len(sample.read_pairs(make_archive(sample, "zip"))) == 11
    assert len(list(cache_directory.rglob("*.png"))) == 11


@pytest.mark.parametrize("archive_format", ["zip", "tar"])
def test_members_are_extracted_inside_cache_entry(
    sample, tmp_path, cache_directory, archive_format
):
    sample.write_images("{label}/{index}.png")
    names = ["../../../../out.txt", "..\\..\\..\\..\\out.txt", f"{tmp_path}/out.txt", "C:\\out.txt"]
    if archive_format == "tar":
        file = make_tar(sample, [(name, tarfile.REGTYPE, "") for name in names])
    else:
        file = make_archive(sample, "zip")
        with zipfile.ZipFile(file, "a") as archive:
            for name in names:
                archive.writestr(name, "")
    assert sample.read_pairs(file) == sample.expected_pairs
    (output_directory,) = cache_directory.glob("unpacked/*/*/")
    extracted_files = set(tmp_path.rglob("out.txt"))
    assert extracted_files
    assert extracted_files == set(output_directory.rglob("out.txt"))


def test_tar_links_to_members_become_copies(sample):
    sample.write_images("{label}/{index}.png")
    links = [
        ("red/symbolic.png", tarfile.SYMTYPE, "../blue/0.png"),
        ("red/hard.png", tarfile.LNKTYPE, "./blue/0.png"),
        ("red/parent", tarfile.SYMTYPE, ".."),
        ("red/self", tarfile.SYMTYPE, "."),
    ]
    copies = [("red", bytes(sample.images[0]))] * 2
    assert sample.read_pairs(make_tar(sample, links)) == sorted(sample.expected_pairs + copies)


def test_rejects_tar_link_to_external_directory(sample, tmp_path):
    sample.write_images("{label}/{index}.png")
    members = [("link", tarfile.SYMTYPE, str(tmp_path)), ("link/out.txt", tarfile.REGTYPE, "")]
    with pytest.raises(UsageError, match="--dereference"):
        sample.read_dataset(make_tar(sample, members))
    assert not list(tmp_path.rglob("out.txt"))


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "bztar"])
def test_rejects_truncated_archive_and_removes_partial_output(
    sample, cache_directory, archive_format
):
    sample.write_images("{label}/{index}.png")
    archive = make_archive(sample, archive_format)
    os.truncate(archive, 20_000)
    with pytest.raises(UsageError, match="is corrupt"):
        sample.read_dataset(archive)
    assert not list(cache_directory.rglob("*.png"))
