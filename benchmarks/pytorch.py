"""MobileNetV3-small from PyTorch to TFLite: the cost of each whole process, beside litert-torch's."""

import argparse
import tempfile
from pathlib import Path

from measure import TENSORFERRY, cost, print_table

MODEL = """
import sys, torch, torchvision
torch.manual_seed(0)
model, example = torchvision.models.mobilenet_v3_small().eval(), (torch.randn(1, 3, 224, 224),)
for norm in model.modules():  # Fresh statistics would let the signal die out.
    if isinstance(norm, torch.nn.BatchNorm2d):
        norm.train().momentum = 1.0
model(torch.randn(4, 3, 224, 224))
model.eval()
"""
EXPORT = f"{MODEL}torch.export.save(torch.export.export(model, example), sys.argv[1])"
PEER = f"{MODEL}import litert_torch; litert_torch.convert(model, example).export(sys.argv[1])"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="a Python that has litert-torch and torchvision")
    python = parser.parse_args().peer
    with tempfile.TemporaryDirectory() as scratch:
        program, result = Path(scratch, "net.pt2"), Path(scratch, "net.tflite")
        costs = {
            "torch.export": cost([python, "-c", EXPORT, program]),
            "tensorferry, with the check": cost([*TENSORFERRY, "convert", program, result], repeats=7),
            "litert-torch": cost([python, "-c", PEER, result]),
        }
    peer = costs["litert-torch"]
    rows = [
        [
            name,
            f"{seconds:.2f}",
            f"{seconds / peer.seconds:.3f}",
            f"{megabytes:.0f}",
            f"{megabytes / peer.megabytes:.2f}",
        ]
        for name, (seconds, megabytes, _) in costs.items()
    ]
    print_table(["Step", "CPU s", "Of litert-torch's", "Peak MB", "Of litert-torch's"], rows)
