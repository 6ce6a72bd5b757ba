"""ResNet-18 from PyTorch's ONNX to int8 TFLite in one command, calibrated on a folder of images."""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

WEIGHTS = "timm/resnet18.a1_in1k"
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
CALIBRATED, TESTED, SIZE = 64, 64, 224


def export(path):
    """Runs in the Python that has torch, safetensors, huggingface_hub and onnx."""
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torch.nn import functional

    state = load_file(hf_hub_download(WEIGHTS, "model.safetensors"))

    def layer(x, conv, norm, stride):
        w = state[f"{conv}.weight"]
        moments = (state[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(functional.conv2d(x, w, None, stride, w.shape[-1] // 2), *moments)

    class ResNet18(torch.nn.Module):
        def forward(self, x):
            x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
            for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
                stride = 2 if f"{block}.downsample.0.weight" in state else 1
                y = layer(
                    layer(x, f"{block}.conv1", f"{block}.bn1", stride).relu(), f"{block}.conv2", f"{block}.bn2", 1
                )
                x = (y + (layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride > 1 else x)).relu()
            return functional.linear(
                functional.adaptive_avg_pool2d(x, 1).flatten(1), state["fc.weight"], state["fc.bias"]
            )

    torch.onnx.export(ResNet18().eval(), (torch.zeros(1, 3, SIZE, SIZE),), path, opset_version=17, dynamo=False)


def crops(photographs, count, rng):
    from PIL import Image

    for number in range(count):
        photograph = photographs[number % len(photographs)]
        side = int(min(photograph.shape[:2]) * rng.uniform(0.6, 1))
        top, left = (rng.integers(size - side + 1) for size in photograph.shape[:2])
        yield Image.fromarray(photograph[top : top + side, left : left + side]).resize((SIZE, SIZE))


def main():
    import measure
    import quantization
    from sklearn.datasets import load_sample_images

    from support.quantization import decibels

    parser = measure.parser(__doc__)
    parser.add_argument("--torch", default=sys.executable, metavar="PYTHON", help="the Python that exports the model")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    photographs = [*load_sample_images().images, *np.load(arguments.shared / "data" / "vww_calib.npz")["x"]]
    with tempfile.TemporaryDirectory() as name:
        source, written, folder = (Path(name) / part for part in ("resnet18.onnx", "resnet18.tflite", "images"))
        measure.run_once([arguments.torch, __file__, "export", source])
        folder.mkdir()
        for number, image in enumerate(crops(photographs[::2], CALIBRATED, rng)):
            image.save(folder / f"{number}.png")
        pixels = np.stack(list(crops(photographs[1::2], TESTED, rng)))
        x = np.ascontiguousarray(((pixels - MEAN) / STD).transpose(0, 3, 1, 2), np.float32)
        exact, rows = quantization.in_onnx_runtime(source, x), []
        command = [*measure.TENSORFERRY, "convert", source, written, "--quantize", "int8", "--calibration", folder]
        command += ["--mean", ",".join(map(str, MEAN)), "--std", ",".join(map(str, STD)), "--json"]
        for recipe in ("best", "minmax"):
            cost, got = measure.run_once([*command, "--recipe", recipe]), quantization.in_litert(written, x)
            summary, same = json.loads(cost.output), np.mean(got.argmax(1) == exact.argmax(1))
            check = summary["verification"]["status"] + ", partly float" * any(
                "in float" in n for n in summary["notes"]
            )
            rows.append(
                [
                    recipe,
                    check,
                    f"{decibels(exact, got):.1f}",
                    f"{same:.0%}",
                    f"{cost.seconds:.0f}",
                    f"{cost.megabytes:.0f}",
                ]
            )
    measure.print_table(["Recipe", "Check", "SQNR, dB", "Same as float", "CPU s", "Peak MB"], rows)


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    export(sys.argv[2]) if sys.argv[1:2] == ["export"] else main()
