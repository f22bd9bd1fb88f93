"""trtdoctor against Polygraphy's recipe, on a GPU: python benchmarks/gpu.py RESNET18.onnx

The model has one input, `x`, of batch x 3 x 224 x 224.
"""

import os
import sys
import tempfile
from pathlib import Path

import onnx
from measure import POLYGRAPHY, TRTDOCTOR, once

# As Polygraphy's bare --tactic-sources does.
NO_LIBRARIES = "--tacticSources=-CUDNN,-CUBLAS,-CUBLAS_LT"


def with_new_weights(model: Path) -> Path:
    proto = onnx.load(model)
    for tensor in proto.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) * 1.01, tensor.name)
            )
    onnx.save(proto, "retrained.onnx")
    return Path("retrained.onnx")


def recipe(model: Path) -> float:
    """Build once, then compare the engine with onnxruntime at each batch size."""
    shapes = [
        word
        for corner, batch in (("min", 1), ("opt", 2), ("max", 4))
        for word in (f"--trt-{corner}-shapes", f"x:[{batch},3,224,224]")
    ]
    steps = [["convert", model, "-o", "model.engine", "--tf32", *shapes, "--tactic-sources"]]
    for batch in range(1, 5):
        saved = ["--save-inputs", "in.json", "--save-outputs", "out.json"]
        steps.append(["run", model, "--onnxrt", "--input-shapes", f"x:[{batch},3,224,224]", *saved])
        steps.append(
            [
                "run",
                "model.engine",
                "--trt",
                "--load-inputs",
                "in.json",
                "--load-outputs",
                "out.json",
                "--atol",
                "0.05",
            ]
        )
    return sum(once([*POLYGRAPHY, *step]).seconds for step in steps)


def main(model: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["TRTDOCTOR_CACHE_DIR"] = str(Path(folder, "cache"))
        # The first use of TensorRT reads its libraries from disk, which neither side should pay
        # for.
        once([sys.executable, "-c", "import tensorrt as t; t.Builder(t.Logger())"])
        cold, again, retrained = (
            once([*TRTDOCTOR, "check", each, "--require", "engine-run", NO_LIBRARIES]).seconds
            for each in (model, model, with_new_weights(model))
        )
        print(f"again: {again:.1f} s, {again / cold:.2f}x of the cold run")
        print(
            f"new weights: {retrained:.1f} s, {retrained / cold:.2f}x of the cold run", flush=True
        )
        peer = recipe(model)
        print(f"cold: {cold:.1f} s, {cold / peer:.2f}x of Polygraphy's {peer:.1f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
