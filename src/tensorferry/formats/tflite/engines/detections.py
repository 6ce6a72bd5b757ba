"""TFLite_Detection_PostProcess leaves the rows that it does not fill as its memory had them."""

from __future__ import annotations

import numpy as np

from tensorferry.ir import Array, Graph
from tensorferry.ir.ops.detection import POSTPROCESS


def without_stale_rows(graph: Graph, arrays: dict[str, Array]) -> dict[str, Array]:
    """Tensors by name, with zeros in those rows."""
    cleared = dict(arrays)
    for node in graph.nodes:
        if node.op == POSTPROCESS and node.outputs[3].name in arrays:
            rows, count = np.arange(node.output.size(1)), arrays[node.outputs[3].name].item()
            per_box = 1 if node.attrs["use_regular_nms"] else node.attrs["max_classes_per_detection"]
            is_stale = (rows // per_box >= count) | (rows % per_box >= node.attrs["num_classes"])
            for name in arrays.keys() & {value.name for value in node.outputs[:3]}:
                cleared[name] = arrays[name].copy()
                cleared[name][:, is_stale] = 0
    return cleared
