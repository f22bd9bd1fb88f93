"""A check that locates a mismatch against `polygraphy debug reduce`, on a GPU.

pip install polygraphy onnx-graphsurgeon psutil
python benchmarks/locating.py SUITE_DIR

The folder's `labels.json` lists each model's `file`, its `args`, and what to `expect`. Each model
has one input, `x`, of batch x 16. Both tools start with no timing cache, on four models at once.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import POLYGRAPHY, TRTDOCTOR

RTX = importlib.util.find_spec("tensorrt") is None
TACTICS = ["CUBLAS", "CUBLAS_LT", "EDGE_MASK_CONVOLUTIONS", "JIT_CONVOLUTIONS"]


def timed(command: list[object]) -> tuple[float, str]:
    with tempfile.TemporaryDirectory() as folder:
        env = {"TRTDOCTOR_CACHE_DIR": folder, "POLYGRAPHY_USE_TENSORRT_RTX": str(int(RTX))}
        started = time.perf_counter()
        done = subprocess.run(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | env,
            capture_output=True,
            text=True,
        )
        return time.perf_counter() - started, done.stdout + done.stderr


def ours(model: Path, arguments: list[str]) -> tuple[float, int]:
    seconds, said = timed([*TRTDOCTOR, "check", model, *arguments])
    return seconds, 1 + said.count("locating, build")


def peer(model: Path, arguments: list[str]) -> tuple[float, int]:
    compare = [*POLYGRAPHY, "run", "polygraphy_debug.onnx", "--trt", "--onnxrt", "--tf32"]
    compare += ["--atol", "0.01", "--rtol", "0.01", "--val-range", "[-3,3]"]
    if not RTX:
        compare += ["--load-timing-cache", "timings", "--save-timing-cache", "timings"]
        compare += ["--tactic-sources", *TACTICS, *(["--fp16"] if "--fp16" in arguments else [])]
    reduce = [*POLYGRAPHY, "debug", "reduce", model, "-o", "reduced.onnx", "--show-output"]
    seconds, said = timed([*reduce, "--model-input-shapes", "x:[2,16]", "--check", *compare])
    return seconds, said.count("Accuracy Comparison |")


def main(suite: Path) -> None:
    cases = [case for case in json.loads((suite / "labels.json").read_text()) if case["expect"]]
    models, arguments = [suite / case["file"] for case in cases], [case["args"] for case in cases]
    with ThreadPoolExecutor(4) as pool:
        both = [list(pool.map(tool, models, arguments)) for tool in (ours, peer)]
    for model, (mine, builds), (theirs, their_builds) in zip(models, *both, strict=True):
        print(
            f"{model.name}: {mine:.1f} s and {builds} builds, {mine / theirs:.2f}x of "
            f"{theirs:.1f} s and {their_builds} builds"
        )
    print(f"in all: {sum(each[0] for each in both[0]) / sum(each[0] for each in both[1]):.2f}x")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
