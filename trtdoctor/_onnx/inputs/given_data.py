"""The file of `--inputs`, which is read without unpickling anything."""

from __future__ import annotations

import base64
import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trtdoctor._records.errors import UsageError, suggest
from trtdoctor._records.result import Tensor

from .samples import Array


def _polygraphy_array(value: Any) -> Array:
    if not isinstance(value, dict):
        return np.asarray(value)
    loaded = np.load(io.BytesIO(base64.b64decode(value["array"])), allow_pickle=False)
    # Older Polygraphy releases wrap each array in an .npz archive.
    return np.asarray(loaded[loaded.files[0]] if hasattr(loaded, "files") else loaded)


def _read(path: Path, only_input: str | None) -> dict[str, Array]:
    with path.open("rb") as file:
        magic = file.read(6)
    if magic.startswith(b"PK"):
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        return {only_input: arrays["arr_0"]} if only_input and list(arrays) == ["arr_0"] else arrays
    if magic == b"\x93NUMPY" and only_input:
        return {only_input: np.load(path, allow_pickle=False)}
    data = json.loads(path.read_bytes())
    data = data.get("lst", data) if isinstance(data, dict) else data
    feeds = data[0] if isinstance(data, list) else data
    return {name: _polygraphy_array(value) for name, value in feeds.items()}


def load_given(path: Path | None, inputs: Sequence[Tensor]) -> dict[str, Array]:
    if path is None:
        return {}
    try:
        arrays = _read(path, inputs[0].name if len(inputs) == 1 else None)
    except Exception as error:
        raise UsageError(
            f"--inputs {path}: expected an .npz archive or Polygraphy's JSON, with no pickled "
            f"objects ({type(error).__name__}: {error})"
        ) from None
    by_name = {tensor.name: tensor for tensor in inputs}
    for name, array in arrays.items():
        if name not in by_name:
            raise UsageError(
                f'--inputs {path}: there is no input "{name}". {suggest(name, by_name)}'
            )
        declared = by_name[name].shape
        if array.dtype.kind not in "biuf":
            raise UsageError(f'--inputs {path}: "{name}" holds {array.dtype}, not numbers')
        if declared is not None and (
            len(declared) != array.ndim
            or any(
                isinstance(d, int) and d != s for d, s in zip(declared, array.shape, strict=True)
            )
        ):
            raise UsageError(f'--inputs {path}: "{name}" has shape {array.shape}, not {declared}')
    return arrays


def save_given(path: Path, feeds: Mapping[str, Array]) -> None:
    # `numpy.savez` takes names as keywords, and so none that is also one of its own.
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in feeds.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as file:
                np.save(file, data)
