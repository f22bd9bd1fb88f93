"""Download and export the real models that the other benchmarks use.

pip install torch transformers onnxscript onnxslim
python benchmarks/export_models.py MODELS_DIR
"""

import shutil
import sys
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download

PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


class FirstOutput(torch.nn.Module):
    """Calls a Transformers model by keyword and keeps its main output."""

    def __init__(self, model: torch.nn.Module, names: list[str], **fixed: object) -> None:
        super().__init__()
        self.model, self.names, self.fixed = model, names, fixed

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, tensors, strict=True)), **self.fixed)[0]


def export(
    model: torch.nn.Module,
    inputs: dict[str, torch.Tensor],
    path: Path,
    axes: dict[int, str],
    dynamo: bool = False,
    **fixed: object,
) -> None:
    if path.exists():
        return
    names = list(inputs)
    if dynamo:
        dynamic = {"dynamic_shapes": ((axes,) * len(names),), "external_data": False}
    else:
        dynamic = {"dynamic_axes": dict.fromkeys([*names, "output"], axes), "opset_version": 17}
    torch.onnx.export(
        FirstOutput(model, names, **fixed).eval(),
        tuple(inputs.values()),
        path,
        input_names=names,
        output_names=["output"],
        dynamo=dynamo,
        **dynamic,
    )


def main(folder: Path) -> None:
    import onnxslim

    folder.mkdir(parents=True, exist_ok=True)
    for name, source in PUBLISHED.items():
        shutil.copyfile(hf_hub_download(*source), folder / f"{name}.onnx")

    batch = {0: "batch"}
    vision = {
        "resnet50": transformers.ResNetForImageClassification.from_pretrained(
            "microsoft/resnet-50"
        ),
        "dinov2": transformers.AutoModel.from_pretrained("facebook/dinov2-small"),
    }
    for name, model in vision.items():
        images = torch.randn(2, 3, 224, 224)
        export(model, {"pixel_values": images}, folder / f"{name}.onnx", batch)
        export(model, {"pixel_values": images}, folder / f"{name}_dynamo.onnx", batch, dynamo=True)
        static = folder / f"{name}_static.onnx"
        export(model, {"pixel_values": images[:1]}, static, {})
        onnxslim.slim(str(static), str(static))

    whisper = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    export(whisper, {"input_features": torch.randn(2, 80, 3000)}, folder / "whisper.onnx", batch)

    gpt2 = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    text = {
        "input_ids": torch.randint(0, 1000, (2, 8)),
        "attention_mask": torch.ones(2, 8, dtype=torch.int64),
    }
    axes = {0: "batch", 1: "sequence"}
    export(gpt2, text, folder / "distilgpt2.onnx", axes, dynamo=True, use_cache=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
