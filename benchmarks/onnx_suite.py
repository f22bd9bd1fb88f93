"""Checks the ONNX project's backend test models: python benchmarks/onnx_suite.py

They are all valid, so every error or warning is listed, to be read.
"""

import collections
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import onnx
from onnx.backend.test.loader import load_model_tests

import trtdoctor


def models(folder: Path) -> list[Path]:
    """Recent releases of onnx generate these models instead of shipping them."""
    paths = []
    for case in (*load_model_tests(kind="node"), *load_model_tests(kind="simple")):
        paths.append(Path(case.model_dir, "model.onnx") if case.model_dir else folder / f"{case.name}.onnx")
        if not case.model_dir:
            onnx.save(case.model, paths[-1])
    return paths


def outcome(path: Path) -> str:
    result = trtdoctor.check(path, backend="none", timeout=60)
    problems = [f"{each.check}: {each.message}" for each in result.findings if each.severity != "info"]
    for problem in (*problems, *result.incomplete):
        print(f"{path.parent.name if path.stem == 'model' else path.stem}: {problem}", flush=True)
    ran = "ran" if result.subjects[0].stages[0].ran else "not run"
    return "incomplete" if result.incomplete else "findings" if problems else f"passed, {ran}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(os.cpu_count()) as pool:
        print(dict(collections.Counter(pool.map(outcome, models(Path(scratch))))))
