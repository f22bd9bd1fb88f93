"""Reads an ONNX file without its weights.

`onnx.load` needs twice the file's size in memory. Here each large tensor is turned into an
external-data reference to its own bytes in the same file, so the graph is a few kilobytes that can
be edited freely, and onnxruntime maps the weights itself.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from pathlib import Path

import onnx

# Shape inference needs the values of small tensors, such as Reshape targets.
INLINE_BYTES = 2048
IN_PLACE = "<this file>"

_LENGTH_DELIMITED = 2
# Field numbers of onnx.proto that lead to tensors.
_CHILDREN = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_DATA_TYPE, _FLOAT_DATA, _RAW_DATA, _DATA_LOCATION = 2, 4, 9, 14


class Truncated(ValueError):
    def __init__(self, needed: int) -> None:
        super().__init__(needed)
        self.needed = needed


def _varint(data: mmap.mmap, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if position >= len(data):
            raise Truncated(position + 1)
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise ValueError("overlong varint")


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _fields(data: mmap.mmap, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Yields each field's number, start, payload start and end."""
    while position < end:
        start = position
        key, position = _varint(data, position)
        payload, wire_type = position, key & 7
        if wire_type == 0:
            _, position = _varint(data, position)
        elif wire_type == _LENGTH_DELIMITED:
            length, payload = _varint(data, position)
            position = payload + length
        elif wire_type in (1, 5):
            position += 8 if wire_type == 1 else 4
        else:
            raise ValueError("unknown wire type")
        if position > end:
            raise Truncated(position) if end == len(data) else ValueError("field overruns")
        yield key >> 3, start, payload, position


def _strip_tensor(data: mmap.mmap, begin: int, end: int) -> bytes:
    fields = list(_fields(data, begin, end))
    bulk = [field for field in fields if field[0] in (_RAW_DATA, _FLOAT_DATA)]
    if len(bulk) != 1 or bulk[0][3] - bulk[0][2] < INLINE_BYTES:
        return data[begin:end]
    _, _, payload, stop = bulk[0]
    reference = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    for key, value in (("location", IN_PLACE), ("offset", payload), ("length", stop - payload)):
        reference.external_data.add(key=key, value=str(value))
    kept = [data[f[1] : f[3]] for f in fields if f is not bulk[0] and f[0] != _DATA_LOCATION]
    return b"".join([*kept, reference.SerializeToString()])


def _strip(data: mmap.mmap, begin: int, end: int, kind: str) -> bytes:
    if kind == "tensor":
        return _strip_tensor(data, begin, end)
    parts, copied = [], begin
    for number, start, payload, stop in _fields(data, begin, end):
        child = _CHILDREN[kind].get(number)
        if child and stop - payload >= INLINE_BYTES:
            body = _strip(data, payload, stop, child)
            key = _encode_varint(number << 3 | _LENGTH_DELIMITED)
            parts += [data[copied:start], key, _encode_varint(len(body)), body]
            copied = stop
    return b"".join([*parts, data[copied:end]])


def read_skeleton(path: Path) -> onnx.ModelProto:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return onnx.ModelProto.FromString(_strip(data, 0, len(data), "model"))
