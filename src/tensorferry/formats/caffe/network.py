"""The layers of a prototxt as Caffe sets them up for inference: in today's syntax, and each blob written once."""

from __future__ import annotations

from collections.abc import Iterator

from tensorferry.errors import InvalidModelError, UnsupportedError
from tensorferry.formats.caffe.prototxt import Fields, Word, listed
from tensorferry.formats.reading.source import Layer
from tensorferry.ir.naming import Namer

_V1_TYPES = {
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "BNLL": "BNLL",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "LRN": "LRN",
    "MVN": "MVN",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}
"""The others only change their case."""

_NET_FIELDS = {"debug_info", "force_backward", "input", "input_dim", "input_shape", "layer", "layers", "name", "state"}
_FRAME = {"name", "type", "bottom", "top", "phase", "include", "exclude", "blobs", "param"}
_FOR_TRAINING = {"blob_share_mode", "blobs_lr", "loss_weight", "propagate_down", "weight_decay"}

BLOCKS = {
    **dict.fromkeys(
        ("Convolution", "ConvolutionDepthwise", "Deconvolution", "DepthwiseConvolution", "Im2col"), "convolution_param"
    ),
    **dict.fromkeys(("LSTM", "RNN"), "recurrent_param"),
    "BatchNorm": "batch_norm_param",
    "DetectionOutput": "detection_output_param",
    "DummyData": "dummy_data_param",
    "InnerProduct": "inner_product_param",
    "Normalize": "norm_param",
    "PriorBox": "prior_box_param",
    "ShuffleChannel": "shuffle_channel_param",
}
"""The message that holds a layer's parameters, where that is not named after the layer in lower case."""


def block_of(op: str) -> str:
    return BLOCKS.get(op, f"{op.lower()}_param")


def inference_layers(net: Fields) -> list[Layer]:
    """Each has the fields of the prototxt in `raw`. The net's own inputs come first, as an Input layer."""
    if "layer" not in net and "layers" not in net:
        named = next((net[key] for key in ("net", "test_net", "train_net") if key in net), None)
        hint = f"this is a solver; give the net that it names, {named}, or its deploy version" if named else None
        raise InvalidModelError("it describes no layers", hint=hint)
    if unknown := sorted(net.keys() - _NET_FIELDS):
        raise UnsupportedError(f"the net's field {', '.join(unknown)} is not understood")
    if "layer" in net and "layers" in net:
        raise InvalidModelError("it mixes 'layer' with the older 'layers', which Caffe refuses too")
    state = {**net.get("state", {}), "phase": "TEST"}
    entries = [*_net_inputs(net), *listed(net.get("layer", net.get("layers")))]
    layers = [_layer(entry) for entry in entries if _is_included(entry, state)]
    _write_each_blob_once(layers)
    return layers


def _net_inputs(net: Fields) -> Iterator[Fields]:
    names, sizes = listed(net.get("input")), listed(net.get("input_dim"))
    if sizes and (len(sizes) != 4 * len(names) or "input_shape" in net):
        raise InvalidModelError("each input needs either an input_shape or four input_dim")
    shapes = tuple({"dim": sizes[at : at + 4]} for at in range(0, len(sizes), 4)) or net.get("input_shape")
    if names:
        yield {"name": "input", "type": "Input", "top": names, "input_param": {"shape": shapes}}


def _is_included(entry: Fields, state: Fields) -> bool:
    if "include" in entry:
        return any(_meets(state, rule) for rule in listed(entry["include"]))
    return not any(_meets(state, rule) for rule in listed(entry.get("exclude")))


def _meets(state: Fields, rule: Fields) -> bool:
    level, stages = state.get("level", 0), set(listed(state.get("stage")))
    return (
        not is_training(rule)
        and rule.get("min_level", level) <= level <= rule.get("max_level", level)
        and stages.issuperset(listed(rule.get("stage")))
        and stages.isdisjoint(listed(rule.get("not_stage")))
    )


def is_training(fields: Fields) -> bool:
    if (phase := fields.get("phase", "TEST")) not in ("TRAIN", 0, "TEST", 1):
        raise InvalidModelError(f"there is no phase {phase}")
    return phase in ("TRAIN", 0)


def _layer(entry: Fields) -> Layer:
    if "layer" in entry:
        raise UnsupportedError(
            "it has the syntax of Caffe's first release", hint="update it with Caffe's upgrade_net_proto_text"
        )
    op, name = entry.get("type"), entry.get("name", "")
    bottoms, tops = listed(entry.get("bottom")), listed(entry.get("top"))
    if not all(isinstance(text, str) for text in (op, name, *bottoms, *tops)) or "" in (*bottoms, *tops):
        raise InvalidModelError(f"the layer '{name}' needs one type, one name, and names for its bottoms and tops")
    if isinstance(op, Word):
        op = _V1_TYPES.get(op) or op.title().replace("_", "")
    op = str(op)
    if op == "DetectionOutput" and len(tops) == 1:  # Its table gets a fixed size here, and so needs a count.
        tops = (*tops, f"{tops[0]}_count")
    attrs = {key: value for key, value in entry.items() if key not in _FRAME | _FOR_TRAINING}
    return Layer(op, name, bottoms, tops, {**attrs.pop(block_of(op), {}), **attrs}, entry)


def _write_each_blob_once(layers: list[Layer]) -> None:
    """The name of a blob that is rewritten in place goes to its last value, or to its first if that is an input."""
    holder: dict[str, Layer] = {}
    for layer in layers:
        for place, top in enumerate(layer.outputs):
            if top in holder and layer.inputs[place : place + 1] != (top,):
                raise InvalidModelError(f"both {holder[top]} and {layer} produce '{top}'")
            if top not in holder or holder[top].inputs:
                holder[top] = layer
    namer, current = Namer(), dict[str, str]()
    for name in holder:
        namer(name)
    for layer in layers:
        if unknown := [bottom for bottom in layer.inputs if bottom not in current]:
            raise InvalidModelError(f"nothing before {layer} produces '{unknown[0]}'")
        renamed = {top: top if holder[top] is layer else namer(f"{top}@{layer.name}") for top in layer.outputs}
        layer.inputs, layer.outputs = [current[name] for name in layer.inputs], [renamed[n] for n in layer.outputs]
        current.update(renamed)
