"""How many of the published models and the small hard cases convert and pass the check, by source and target."""

import collections
import json
import tempfile
from pathlib import Path

import measure

import tensorferry

TARGETS = {
    "onnx": "net.onnx",
    "tflite": "net.tflite",
    "c": "net.c",
    "graphdef": "net.pb",
    "nnef": "net.nnef",
    "caffe": "net.prototxt",
    "mace": "net.pb",
    "ffmpeg": "net.model",
}


def converts(root, entry, target):
    """A refusal counts against it. A wrong result ends the benchmark."""
    options = {"inputs": {item["name"]: item["shape"] for item in entry["inputs"]}, "target_format": target}
    options["weights"] = entry.get("weights") and root / entry["weights"]
    if entry["format"] in ("graphdef", "caffe", "tfjs"):
        options["outputs"] = [item["name"] for item in entry["outputs"]]
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = tensorferry.convert(root / entry["model"], Path(folder, TARGETS[target]), **options)
        except tensorferry.UnsupportedError:
            return False
        except tensorferry.TensorferryError as error:
            error.add_note(f"{entry['name']} to {target}")
            raise
    return done.verification.status == "passed"


if __name__ == "__main__":
    shared, counts = measure.parser(__doc__).parse_args().shared, collections.defaultdict(collections.Counter)
    for root in (shared / "corpus", shared / "cases"):
        for entry in json.loads((root / "index.json").read_text()):
            counts[entry["format"]].update(["models", *(name for name in TARGETS if converts(root, entry, name))])
    columns = ["models", *TARGETS]
    measure.print_table(["Source", *columns], ([name, *map(row.__getitem__, columns)] for name, row in counts.items()))
