import dataclasses
import json
from pathlib import Path

import onnx
import pytest

import tiny_models
import trtdoctor
from commands import check

MARKUP = (
    "<img src=x "
    'onerror="window.hit=1"></svg><script>window.hit=1</script>]]>&[a](b)```\x1b[2J\x00\n::error::@all'
)


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """A failing result in which every name is markup."""
    path = tmp_path_factory.mktemp("hostile") / "model.onnx"
    proto = onnx.load(tiny_models.merged(path))
    proto.graph.node[1].name = proto.graph.output[0].name = proto.graph.node[1].output[0] = MARKUP
    onnx.save(proto, path)
    log = path.with_name("run.log")
    log.write_text(f"[TRT] [E] 1: {MARKUP.partition(chr(27))[0]}\n")
    return dataclasses.replace(check(path, log), incomplete=(MARKUP,))


@pytest.fixture(scope="session")
def recorded():
    """An engine of other weights, run under TensorRT 8.5.3 on an H200 and saved in format 1."""
    return trtdoctor.Result.from_dict(
        json.loads(Path(__file__).with_name("recorded_on_h200.json").read_text())
    )


@pytest.fixture(scope="session")
def located():
    """An overflow that was probed and cured under TensorRT-RTX 1.6 on an H200."""
    return trtdoctor.Result.from_dict(
        json.loads(Path(__file__).with_name("located_on_h200.json").read_text())
    )
