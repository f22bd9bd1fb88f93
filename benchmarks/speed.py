"""Time and memory on the CPU, beside a peer: python benchmarks/speed.py MODELS_DIR

It needs psutil and onnx-graphsurgeon, and the folder that `export_models.py` makes. With a second
argument, the Python of an environment that holds another trtdoctor, that is the peer.
"""

import itertools
import os
import sys
import tempfile
from pathlib import Path

from measure import POLYGRAPHY, TRTDOCTOR, report, side_by_side
from plant import plant

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
IMAGES = ["pixel_values:[2,3,224,224]"]
SHAPES = {
    "minilm": [f"{name}:[2,16]" for name in ("input_ids", "attention_mask", "token_type_ids")],
    "resnet50": IMAGES,
    "dinov2": IMAGES,
}
QUICK = {
    "--help": ([*TRTDOCTOR, "--help"], 0),
    "explain": ([*TRTDOCTOR, "explain"], 0),
    "a small log": ([*TRTDOCTOR, "check", EXAMPLES / "service.log"], 1),
}


def diagnose(model: Path) -> list[object]:
    return [*TRTDOCTOR, "check", model, "--backend", "none"]


def against_lint(label: str, model: Path, shapes: list[str]) -> None:
    lint = [*POLYGRAPHY, "check", "lint", model, "--input-shapes", *shapes]
    report(f"{label}, against lint", *side_by_side((diagnose(model), 0), (lint, 0)))


def main(models: Path) -> None:
    print("| Work | trtdoctor | Peer | Time | Memory |\n| --- | --- | --- | --- | --- |")
    for name, shapes in SHAPES.items():
        against_lint(name, models / f"{name}.onnx", shapes)
    against_lint("a small model", EXAMPLES / "sound.onnx", ["images:[2,3,32,32]"])
    for name in SHAPES:
        model = models / f"{name}.onnx"
        faulty = {
            fault: plant(model, fault, Path(f"{fault}.onnx")) for fault in ("reshape", "softmax")
        }
        clean, *costs = side_by_side(
            (diagnose(model), 0), *((diagnose(each), 1) for each in faulty.values()), repeats=3
        )
        for fault, cost in zip(faulty, costs, strict=True):
            report(f"{name} with a {fault} fault, against its clean run", cost, clean)
    peer, *costs = side_by_side(
        ([sys.executable, "-c", "import onnx"], 0), *QUICK.values(), repeats=9
    )
    for label, cost in zip(QUICK, costs, strict=True):
        report(f"{label}, against import onnx", cost, peer)


def against_another(models: Path, python: str) -> None:
    print("| Work | This | The other | Time | Memory |\n| --- | --- | --- | --- | --- |")
    works = {name: (diagnose(models / f"{name}.onnx"), 0) for name in SHAPES}
    for name, fault in itertools.product(SHAPES, ("reshape", "softmax")):
        faulty = plant(models / f"{name}.onnx", fault, Path(f"{name}_{fault}.onnx"))
        works[f"{name} with a {fault} fault"] = (diagnose(faulty), 1)
    works["a small model"] = (diagnose(EXAMPLES / "sound.onnx"), 0)
    for label, (command, code) in (works | QUICK).items():
        both = (command, code), ([python, *command[1:]], code)
        report(label, *side_by_side(*both, repeats=41 if label in QUICK else 9))


if __name__ == "__main__":
    given = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        against_another(given, sys.argv[2]) if sys.argv[2:] else main(given)
