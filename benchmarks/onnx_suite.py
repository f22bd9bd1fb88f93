"""Checks the ONNX project's backend test models: python benchmarks/onnx_suite.py

They are all valid, so every error or warning is listed, to be read.
"""

import collections
import re
import tempfile
from pathlib import Path

import onnx
from onnx.backend.test.loader import load_model_tests

import trtdoctor


def models(folder: Path) -> list[Path]:
    """Recent releases of onnx generate these models instead of shipping them."""
    paths = []
    for case in (*load_model_tests(kind="node"), *load_model_tests(kind="simple")):
        paths.append(
            Path(case.model_dir, "model.onnx") if case.model_dir else folder / f"{case.name}.onnx"
        )
        if not case.model_dir:
            onnx.save(case.model, paths[-1])
    return paths


def main(scratch: Path) -> None:
    result = trtdoctor.check(*models(scratch), backend="none", timeout=60)
    problems = [each for each in result.findings if each.severity != "info"]
    for finding in problems:
        print(f"{finding.subject}: {finding.check}: {finding.message}")
    stages = [subject.stages[0] for subject in result.subjects if subject.stages]
    skips = (re.sub(r'".*?"|\(.*|:.*|run \S+,', "", each.detail) for each in stages if not each.ran)
    for reason, count in collections.Counter(skips).most_common(12):
        print(f"{count} not run: {reason}")
    print(*result.incomplete, sep="\n")
    print(f"{len(stages)} models, {sum(each.ran for each in stages)} ran, {len(problems)} findings")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
