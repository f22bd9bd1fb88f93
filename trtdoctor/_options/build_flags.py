"""trtexec's build flags: how their values are written, and what each release makes of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from trtdoctor._records.errors import UsageError, suggest
from trtdoctor._records.release import Release

# By trtexec's name. A switch has the value "".
Flags = Mapping[str, str]

# trtexec's names, and those of TensorRT's enumerations.
TYPES = {
    "fp32": "FLOAT", "fp16": "HALF", "bf16": "BF16", "fp8": "FP8", "int8": "INT8", "int32": "INT32",
    "int64": "INT64", "uint8": "UINT8", "bool": "BOOL",
}  # fmt: skip
_POOLS = {
    "workspace": "WORKSPACE", "dlaSRAM": "DLA_MANAGED_SRAM", "dlaLocalDRAM": "DLA_LOCAL_DRAM",
    "dlaGlobalDRAM": "DLA_GLOBAL_DRAM", "tacticSharedMem": "TACTIC_SHARED_MEMORY",
}  # fmt: skip
_LAYOUTS = (
    "chw", "chw2", "chw4", "chw16", "chw32", "hwc", "hwc8", "hwc16", "dhwc", "dhwc8", "cdhw32",
    "dla_linear", "dla_hwc4",
)  # fmt: skip
_TACTICS = ("CUBLAS", "CUBLAS_LT", "CUDNN", "EDGE_MASK_CONVOLUTIONS", "JIT_CONVOLUTIONS")
REDUCED_PRECISIONS = ("fp16", "bf16", "int8")


def _known(word: str, choices: Collection[str]) -> str:
    if word not in choices:
        raise UsageError(f'"{word}" is not valid. {suggest(word, choices)}')
    return word


def _entries(text: str, pattern: str, example: str) -> list[re.Match[str]]:
    matches = [re.fullmatch(pattern, entry.strip()) for entry in text.split(",")]
    if not all(matches):
        raise UsageError(f'cannot read "{text[:80]}": write it like {example}')
    return list(filter(None, matches))


def tactic_sources(text: str) -> dict[str, bool]:
    entries = _entries(text, r"([-+])(\w+)", "-CUDNN,+CUBLAS")
    return {_known(each[2].upper(), _TACTICS): each[1] == "+" for each in entries}


def memory_pools(text: str) -> dict[str, int]:
    """Bytes. A size with no unit is in MiB."""
    pattern = r"(\w+):(\d{1,15}(?:\.\d*)?)(?i:(B)|([KMG])(?:i?B)?)?"
    return {
        _POOLS[_known(each[1], _POOLS)]: min(
            int(float(each[2]) * 1024 ** "BKMG".index((each[3] or each[4] or "M").upper())),
            1 << 62,
        )
        for each in _entries(text, pattern, "workspace:2048 or workspace:2G")
    }


def layer_types(text: str) -> dict[str, list[str]]:
    """Several types are those of a layer's several outputs."""
    return {
        each[1].strip("'\""): [_known(kind, TYPES) for kind in each[2].split("+")]
        for each in _entries(text, r"(.+):([\w+]+)", "Pow_3:fp32,*:fp16")
    }


def io_formats(text: str) -> list[tuple[str | None, list[str]]]:
    """Each tensor's type, if one is given, and its layouts."""
    return [
        (
            each[1] and _known(each[1], TYPES),
            [
                "LINEAR" if _known(layout, _LAYOUTS) == "chw" else layout.upper()
                for layout in each[2].split("+")
            ],
        )
        for each in _entries(text, r"(?:(\w+):)?([\w+]+)", "fp16:chw,int32:chw")
    ]


class Flag(NamedTuple):
    """`read` is None for a switch. A `weak` one means nothing to a strongly typed network."""

    name: str
    read: Callable[[str], object] | None = None
    since: tuple[int, int] = (0, 0)
    weak: bool = False


# By the name of the setting.
FLAGS = {
    "fp16": Flag("fp16", weak=True),
    "bf16": Flag("bf16", since=(9, 0), weak=True),
    "int8": Flag("int8", weak=True),
    "best": Flag("best", weak=True),
    "no_tf32": Flag("noTF32"),
    "strongly_typed": Flag("stronglyTyped", since=(9, 0)),
    "tactic_sources": Flag("tacticSources", tactic_sources),
    "mem_pool_size": Flag("memPoolSize", memory_pools),
    "builder_optimization_level": Flag(
        "builderOptimizationLevel", lambda text: _known(text, list("012345")), since=(8, 6)
    ),
    "precision_constraints": Flag(
        "precisionConstraints", lambda text: _known(text, ("none", "prefer", "obey")), weak=True
    ),
    "layer_precisions": Flag("layerPrecisions", layer_types, weak=True),
    "layer_output_types": Flag("layerOutputTypes", layer_types, weak=True),
    "input_io_formats": Flag("inputIOFormats", io_formats),
    "output_io_formats": Flag("outputIOFormats", io_formats),
}


class Recipe(NamedTuple):
    """The flags of a build. `added` are those that the model needs, and nobody gave."""

    flags: Flags
    unhonoured: tuple[str, ...] = ()
    added: tuple[str, ...] = ()


def as_words(flags: Flags) -> list[str]:
    return [f"--{name}={value}" if value else f"--{name}" for name, value in flags.items()]


def is_strongly_typed(release: Release, flags: Flags) -> bool:
    return release.api >= (11, 0) or "stronglyTyped" in flags


def resolve(given: Flags, release: Release, types: Collection[str]) -> Recipe:
    """What `release` is to be asked for, for a model that computes in `types`."""
    flags, unhonoured = dict(given), []
    table = {flag.name: flag for flag in FLAGS.values()}

    def drop(name: str, reason: str) -> None:
        if flags.pop(name, None) is not None:
            unhonoured.append(f"--{name} was not honoured: {reason}")

    for name in given:
        if name not in table:
            drop(name, "trtdoctor does not build with it. Check the plan that trtexec writes")
        elif release.api < table[name].since:
            drop(name, f"{release} has no such flag")
    if is_strongly_typed(release, flags):
        typed = str(release) if release.api >= (11, 0) else "a strongly typed network"
        for flag in filter(lambda flag: flag.weak, table.values()):
            drop(flag.name, f"{typed} takes each precision from the model")
        return Recipe(flags, tuple(unhonoured))
    if flags.pop("best", None) is not None:
        flags |= {name: "" for name in REDUCED_PRECISIONS if release.api >= table[name].since}
    if "calib" in given and "int8" not in types:
        drop("int8", "without the calibration, its scales would be placeholders")
    if flags.get("precisionConstraints", "none") == "none":
        for name in ("layerPrecisions", "layerOutputTypes"):
            drop(name, "trtexec ignores it without --precisionConstraints=obey or prefer")
    needed = [name for name in REDUCED_PRECISIONS if name in types and name not in flags]
    asks_for_weak = any(table[name].weak or "IOFormats" in name for name in flags)
    if (needed or "fp8" in types) and release.api >= (10, 0) and not asks_for_weak:
        needed = ["stronglyTyped"]
    added = {name: "" for name in needed if release.api >= table[name].since}
    return Recipe(flags | added, tuple(unhonoured), tuple(as_words(added)))
