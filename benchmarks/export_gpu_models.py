"""Exports the models of the `gpu` tests and benchmarks, at an opset that TensorRT 8.5 reads.

pip install torch transformers timm
python benchmarks/export_gpu_models.py MODELS_DIR [NAME ...]
"""

import shutil
import sys
from pathlib import Path

import torch
import transformers
from export_models import PUBLISHED, FirstOutput

IMAGES = {"x": torch.randn(2, 3, 224, 224)}


class Top5(torch.nn.Sequential):
    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(super().forward(x).softmax(-1).topk(5))


class Detector(torch.nn.Module):
    """A trained backbone under an untrained head, whose scores lie close together."""

    def __init__(self, backbone: torch.nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = backbone, torch.nn.Conv2d(128, 4 + 20, 3, padding=1)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cells = self.head(self.backbone(x)[0]).flatten(2).transpose(1, 2)
        scores, picked = cells[..., 4:].sigmoid().flatten(1).topk(100)
        places = torch.div(picked, 20, rounding_mode="trunc")
        boxes = cells[..., :4].gather(1, places[..., None].expand(-1, -1, 4))
        return boxes, scores, picked - places * 20


class Tagger(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = torch.nn.LSTM(32, 64, batch_first=True), torch.nn.Linear(64, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(x)[0])


def resnet18(**options: object) -> torch.nn.Module:
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True, **options)


def t5() -> torch.nn.Module:
    model = transformers.T5EncoderModel.from_pretrained("google-t5/t5-small")
    model.resize_token_embeddings(2000)
    return FirstOutput(model, ["input_ids"])


def dinov2() -> torch.nn.Module:
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return FirstOutput(model, ["pixel_values"])


def vit_large() -> torch.nn.Module:
    """Untrained, as only its cost matters."""
    config = transformers.ViTConfig(
        hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096
    )
    return FirstOutput(transformers.ViTModel(config), ["pixel_values"])


MODELS = {
    "resnet18": (resnet18, IMAGES, ["logits"]),
    "resnet18_top5": (lambda: Top5(resnet18()), IMAGES, ["scores", "labels"]),
    "detector": (
        lambda: Detector(resnet18(features_only=True, out_indices=[2])),
        IMAGES,
        ["boxes", "scores", "labels"],
    ),
    "lstm": (Tagger, {"x": torch.randn(2, 20, 32)}, ["tags"]),
    "dinov2": (dinov2, IMAGES, ["features"]),
    "t5": (t5, {"input_ids": torch.randint(2000, (2, 16))}, ["hidden"]),
    "vit_large": (vit_large, IMAGES, ["features"]),
}


def main(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or [*MODELS, "minilm"]:
        if name == "minilm":
            from huggingface_hub import hf_hub_download

            shutil.copyfile(hf_hub_download(*PUBLISHED[name]), folder / "minilm.onnx")
            continue
        torch.manual_seed(0)
        make, inputs, outputs = MODELS[name]
        torch.onnx.export(
            make().eval(),
            tuple(inputs.values()),
            folder / f"{name}.onnx",
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={each: {0: "batch"} for each in [*inputs, *outputs]},
            opset_version=16,
            dynamo=False,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
