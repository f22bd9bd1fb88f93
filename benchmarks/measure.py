"""Times a command, and samples the memory of all its processes."""

import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

import psutil

TRTDOCTOR = [sys.executable, "-m", "trtdoctor"]
POLYGRAPHY = [
    sys.executable,
    "-c",
    "import sys; from polygraphy.tools._main import main; sys.exit(main())",
]


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def _resident(process: psutil.Process) -> int:
    try:
        return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
    except psutil.Error:
        return 0


def once(command: Sequence[object], expect: int = 0, sample: bool = False) -> Cost:
    """Sampling takes a share of the processor, so a run is either timed or sampled."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while sample and process.poll() is None:
        peak = max(peak, _resident(process))
        time.sleep(0.005)
    if process.wait() != expect:
        sys.exit(f"exit code {process.returncode}, not {expect}: {' '.join(map(str, command))}")
    return Cost(time.perf_counter() - started, peak / 1e6)


def side_by_side(*commands: tuple[Sequence[object], int], repeats: int = 5) -> list[Cost]:
    """Each command's median time over alternating runs, and its peak memory, after one warm-up."""
    peaks = [once(*command, sample=True).megabytes for command in commands]
    # Every other round goes backwards, so that no command always follows the same one.
    rounds = [
        [once(*command).seconds for command in commands[::step]][::step]
        for step in itertools.islice(itertools.cycle((1, -1)), repeats)
    ]
    return [
        Cost(statistics.median(times), peak)
        for times, peak in zip(zip(*rounds, strict=True), peaks, strict=True)
    ]


def report(work: str, ours: Cost, peer: Cost) -> None:
    ratios = f"{ours.seconds / peer.seconds:.2f}x | {ours.megabytes / peer.megabytes:.2f}x"
    print(f"| {work} | {ours} | {peer} | {ratios} |", flush=True)
