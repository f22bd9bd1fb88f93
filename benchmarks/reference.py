"""The reference on the GPU against four CPU threads: python benchmarks/reference.py VIT_LARGE.onnx

Each figure is a whole `trtdoctor check --backend none`, on four cores.
"""

import os
import sys

from measure import TRTDOCTOR, once


def main(model: str) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:4])
    check = [*TRTDOCTOR, "check", model, "--backend", "none", "--no-html"]
    # The first use of CUDA reads its libraries from disk.
    once([*check, "--batch-sizes", "1"])
    for sizes in ("1,2,3,4", "1,2,3,4,16"):
        auto, cpu = (
            once([*check, "--batch-sizes", sizes, "--reference", where]).seconds
            for where in ("auto", "cpu")
        )
        print(
            f"batch {sizes}: {auto:.1f} s, {auto / cpu:.2f}x of the CPU's {cpu:.1f} s", flush=True
        )


if __name__ == "__main__":
    main(sys.argv[1])
