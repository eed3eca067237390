"""Writers of container formats, built on the formats' specifications and not on the readers."""

import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image


def encode_png(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG")
    return buffer.getvalue()


def make_table(images, labels, classes=None, **columns):
    """Return a table in Hugging Face's schema. With `classes`, the label is a `ClassLabel`."""
    cells = [{"bytes": encode_png(image), "path": None} for image in images]
    cell_type = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    values = [classes.index(label) for label in labels] if classes else list(labels)
    table = pa.table({"image": pa.array(cells, cell_type), "label": values, **columns})
    features = {"label": {"names": list(classes), "_type": "ClassLabel"}} if classes else {}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return table.replace_schema_metadata(metadata)


class Writers:
    encode_png = staticmethod(encode_png)

    @staticmethod
    def write_parquet(file, images, labels, classes=None, **columns):
        file.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(make_table(images, labels, classes, **columns), file, row_group_size=5)
        return file

    @staticmethod
    def write_arrow_directory(directory, images, labels, classes=None, **columns):
        """Write what `datasets.Dataset.save_to_disk` writes."""
        directory.mkdir(parents=True, exist_ok=True)
        table = make_table(images, labels, classes, **columns)
        name = "data-00000-of-00001.arrow"
        with pa.ipc.new_stream(str(directory / name), table.schema) as writer:
            writer.write_table(table, max_chunksize=5)
        info = json.loads(table.schema.metadata[b"huggingface"])["info"]
        (directory / "dataset_info.json").write_text(json.dumps(info))
        (directory / "state.json").write_text(json.dumps({"_data_files": [{"filename": name}]}))
        return directory

    @staticmethod
    def write_tar(file, images, annotations):
        """Write a WebDataset shard. `annotations` has the contents by extension of every image."""
        file.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(file, "w:gz" if file.suffix == ".gz" else "w") as tar_file:
            for index, (image, contents) in enumerate(zip(images, annotations, strict=True)):
                for extension, content in {"png": encode_png(image), **contents}.items():
                    encoded = content.encode() if isinstance(content, str) else content
                    member = tarfile.TarInfo(f"{index:06}.{extension}")
                    member.size = len(encoded)
                    tar_file.addfile(member, io.BytesIO(encoded))
        return file


@pytest.fixture(scope="session")
def writers():
    return Writers
