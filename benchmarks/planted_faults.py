"""The share of small faults, planted in conversions of published models, that the check catches."""

import collections
import json
import sys
import tempfile
from pathlib import Path

import measure
import numpy as np

import tensorferry
from tensorferry.rewrite.simplify import simplify

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.planted_faults import convert_with_a_fault

MOST_WEIGHTS, SAMPLES = 1_000_000, 8


def small_models(root):
    """Each with inputs that the check does not see: its recorded one, under noise."""
    for entry in json.loads((root / "index.json").read_text()):
        options = {"inputs": {item["name"]: item["shape"] for item in entry["inputs"]}}
        options["weights"] = entry.get("weights") and root / entry["weights"]
        if entry["format"] in ("graphdef", "caffe", "tfjs"):
            options["outputs"] = [item["name"] for item in entry["outputs"]]
        graph = tensorferry.load(root / entry["model"], **options)
        simplify(graph)
        weights = sum(value.elements for value in graph.values if value.is_constant)
        if weights <= MOST_WEIGHTS and [x.dtype for x in graph.inputs] == ["float32"] and not graph.state:
            x = graph.inputs[0].to_real(np.load(root / entry["name"] / "case.npz")["in0"])
            noise = np.random.default_rng(1).standard_normal((2 * SAMPLES, *x.shape)).astype(x.dtype)
            yield entry["name"], graph, x + 0.3 * x.std() * noise


def outcomes(graph, samples, path, seeds):
    """In float and in int8, or as the model is quantized."""
    calibration = {"quantize": "int8", "recipe": "minmax", "calibration": np.concatenate(samples[SAMPLES:])}
    for kind, options in {"int8": {}}.items() if graph.is_quantized else {"float": {}, "int8": calibration}.items():
        for seed in seeds:
            outcome = convert_with_a_fault(graph, path, seed, [[x] for x in samples[:SAMPLES]], **options)
            if outcome and outcome.changes_an_output:
                yield kind, outcome


if __name__ == "__main__":
    parser = measure.parser(__doc__)
    parser.add_argument("--faults", type=int, default=10, help="for each model, target and type")
    parser.add_argument("--seed", type=int, default=2000, help="of the first fault")
    arguments, counts = parser.parse_args(), collections.defaultdict(collections.Counter)
    with tempfile.TemporaryDirectory() as folder:
        for place, (name, graph, samples) in enumerate(small_models(arguments.shared / "corpus")):
            seeds = range(arguments.seed + place * arguments.faults, arguments.seed + (place + 1) * arguments.faults)
            for target in ("onnx", "tflite"):
                for kind, outcome in outcomes(graph, samples, Path(folder, f"net.{target}"), seeds):
                    counts[target, kind].update(planted=1, caught=outcome.is_caught)
                    if not outcome.is_caught:
                        print(f"missed: {name} to {kind} {target}, {outcome.fault}", flush=True)
    rows = ([*key, count["planted"], count["caught"]] for key, count in sorted(counts.items()))
    measure.print_table(["Target", "Type", "Faults that change an output", "Caught"], rows)
    print(f"{place + 1} models")
