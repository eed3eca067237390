"""Reader of NAS-Bench-101's official `.tfrecord` files. It does not need TensorFlow."""

import base64
import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from evocell.core.errors import UsageError
from evocell.research.tables.table import TableRow, TabularBenchmark
from evocell.spaces.nasbench101.cell import Cell
from evocell.spaces.nasbench101.space import NasBench101

_FULL_EPOCH_COUNT = 108
# A run is evaluated before training, halfway and at the end.
_FINAL_EVALUATION_INDEX = 2
# A TFRecord is a length, its checksum, a payload, and its checksum.
_LENGTH_BYTES = 8
_CHECKSUM_BYTES = 4
_HEADER_BYTES = _LENGTH_BYTES + _CHECKSUM_BYTES
# A payload of the official files has about 400 bytes.
_MAX_PAYLOAD_BYTES = 2**20


def read_tfrecord(file: Path) -> TabularBenchmark[Cell]:
    """Read the 108-epoch runs. The shorter runs in `nasbench_full.tfrecord` are skipped."""
    return TabularBenchmark(str(file), NasBench101(), _read_rows(file))


def _read_rows(file: Path) -> Iterator[TableRow[Cell]]:
    """Yield one row per 108-epoch run."""
    space = NasBench101()
    metrics_class = _create_metrics_class()
    for record_number, payload in enumerate(_read_payloads(file), start=1):
        try:
            _hash, epoch_count, adjacency, operations, encoded_metrics = json.loads(payload)
            if epoch_count != _FULL_EPOCH_COUNT:
                continue
            metrics = metrics_class.FromString(base64.b64decode(encoded_metrics))
            evaluation = metrics.evaluation_data[_FINAL_EVALUATION_INDEX]
            cell = space.from_matrix(adjacency, operations)
        except (ValueError, TypeError, IndexError, AttributeError, message.DecodeError) as error:
            raise UsageError(
                f"Record {record_number} of {file} is not a NAS-Bench-101 run; "
                "use the official file."
            ) from error
        yield TableRow(
            arch=cell,
            valid_accuracies=[evaluation.valid] if evaluation.HasField("valid") else [],
            test_accuracies=[evaluation.test] if evaluation.HasField("test") else [],
        )


def _read_payloads(file: Path) -> Iterator[bytes]:
    """Yield the payload of each record, after verifying both of its checksums."""
    with file.open("rb") as stream:

        def make_error(*, is_truncated: bool) -> UsageError:
            cause = "is truncated" if is_truncated else "is corrupt or is not a TFRecord file"
            return UsageError(f"{file} {cause}, at byte {stream.tell():,}; download it again.")

        while header := stream.read(_HEADER_BYTES):
            length_field = header[:_LENGTH_BYTES]
            length = int.from_bytes(length_field, "little")
            if _compute_checksum(length_field) != header[_LENGTH_BYTES:]:
                raise make_error(is_truncated=len(header) < _HEADER_BYTES)
            if length > _MAX_PAYLOAD_BYTES:
                raise make_error(is_truncated=False)
            payload = stream.read(length)
            checksum = stream.read(_CHECKSUM_BYTES)
            if _compute_checksum(payload) != checksum:
                raise make_error(is_truncated=len(checksum) < _CHECKSUM_BYTES)
            yield payload


def _compute_checksum(data: bytes) -> bytes:
    """Return TFRecord's masked CRC-32C of `data`."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _create_metrics_class() -> Any:
    """Return a protobuf class with the two accuracies of the benchmark's `ModelMetrics`.

    Protobuf skips the fields that the class does not declare.
    """
    field = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="metrics.proto")
    evaluation = schema.message_type.add(name="Evaluation")
    evaluation.field.add(name="valid", number=4, type=field.TYPE_DOUBLE)
    evaluation.field.add(name="test", number=5, type=field.TYPE_DOUBLE)
    schema.message_type.add(name="Metrics").field.add(
        name="evaluation_data", number=1, label=field.LABEL_REPEATED, type_name="Evaluation"
    )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Metrics"))
