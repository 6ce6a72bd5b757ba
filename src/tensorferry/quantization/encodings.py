"""Scales in files: AIMET's encodings, and MACE's ranges."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry import text
from tensorferry.errors import InvalidModelError, TensorferryError, UnsupportedError, first_line, require
from tensorferry.ir import Quantization
from tensorferry.quantization.schemes import Range
from tensorferry.staging import staged

Encoding = Quantization | Range | None
"""None stands for a tensor that stays in float. Scales for each channel are on axis 0, whatever the tensor."""

_HINT = "give AIMET's JSON encodings, or lines of name@@min,max"


def read_encodings(path: Path) -> dict[str, Encoding]:
    try:
        content = text.uncommented(path.read_bytes())
    except OSError as error:
        raise TensorferryError(f"cannot read {path}: {error.strerror or error}") from None
    found = dict(_aimet(path, content) if content.lstrip().startswith("{") else _ranges(path, content))
    if not found:
        raise InvalidModelError(f"{path} holds no encodings", hint=_HINT)
    return found


def _ranges(path: Path, content: str) -> Iterator[tuple[str, Range]]:
    """A name that comes again, as in a log of several runs, gets the range of them all."""
    seen: dict[str, Range] = {}
    for number, line in enumerate(map(str.strip, content.split("\n")), 1):
        if not line:
            continue
        name, _, numbers = (part.strip() for part in line.rpartition("@@"))
        try:
            low, high = map(float, numbers.split(","))
        except ValueError:
            low = high = math.nan
        if not name or not -math.inf < low <= high < math.inf:
            raise InvalidModelError(f"line {number} of {path} is no range: '{text.printable(line[:80])}'", hint=_HINT)
        before = seen.get(name, (low, high))
        seen[name] = min(low, before[0]), max(high, before[1])
    yield from seen.items()


def _aimet(path: Path, content: str) -> Iterator[tuple[str, Encoding]]:
    name = None
    try:
        document = json.loads(content)
        version = str(document.get("version", "0.6.1"))
        require(version[:2] in ("0.", "1.", "2."), f"version {version} is not known")
        for section in ("encodings",) if version[0] == "2" else ("activation_encodings", "param_encodings"):
            entries = document.get(section, [])
            for entry in entries:
                name = entry if isinstance(entries, dict) else entry["name"]
                read = _listed if isinstance(entries, dict) else _onnx_style if version[0] == "2" else _flat
                yield str(name), read(entries[name] if isinstance(entries, dict) else entry)
    except (
        TensorferryError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else first_line(error)
        place = f"the encoding of '{text.printable(str(name))}' in {path}" if name else path
        kind = UnsupportedError if isinstance(error, UnsupportedError) else InvalidModelError
        raise kind(f"cannot read {place}: {reason}") from None


def _unsigned(bits: int, scales: Any, zero_points: Any) -> Quantization:
    require(2 <= bits <= 32, f"integers of {bits} bits are not supported")
    scale, zero_point = np.asarray(scales, np.float64), np.asarray(zero_points, np.float64)
    require(scale.ndim <= 1, "scales for blocks are not supported")
    if not (scale.size and (scale > 0).all() and (scale < 1e38).all() and (np.abs(zero_point) < 2**32).all()):
        raise ValueError("its scales must be positive, and its offsets finite")
    require(((zero_point >= 0) & (zero_point < 2**bits)).all(), "its range does not hold zero")
    return Quantization(scale, np.rint(zero_point), "uint32", 0, bits)


def _listed(channels: list[dict[str, Any]]) -> Encoding:
    """Version 0.6.1 and earlier. Files that people write often give only the range."""
    first = channels[0]
    if str(first.get("dtype", "int")).lower() == "float":
        return None
    bits = int(first["bitwidth"])
    require(2 <= bits <= 32, f"integers of {bits} bits are not supported")
    scales = [item.get("scale") or (max(item["max"], 0) - min(item["min"], 0)) / (2**bits - 1) for item in channels]
    pairs = zip(channels, scales, strict=True)
    return _unsigned(
        bits, scales, [-item["offset"] if "offset" in item else -min(item["min"], 0) / scale for item, scale in pairs]
    )


def _flat(entry: Mapping[str, Any]) -> Encoding:
    if entry["dtype"].upper() == "FLOAT":
        return None
    kind = entry.get("enc_type", "PER_TENSOR")
    require(kind in ("PER_TENSOR", "PER_CHANNEL"), f"{kind} is not supported")
    require(not np.any(entry.get("zero_point_shift", 0)), "zero_point_shift is not supported")
    return _unsigned(int(entry["bw"]), entry["scale"], np.negative(entry["offset"]))


def _onnx_style(entry: Mapping[str, Any]) -> Encoding:
    dtype = entry["output_dtype"]
    if dtype in ("float16", "bfloat16", "float32"):
        return None
    require("int" in dtype, f"{dtype} is not supported")
    require(not entry.get("block_size") and "y_scale" in entry, "scales for blocks are not supported")
    bits = min(int(dtype.rpartition("int")[2]), 33)
    shift = 0 if dtype.startswith("u") else 2 ** (bits - 1)
    return _unsigned(bits, entry["y_scale"], np.asarray(entry.get("y_zero_point") or 0, np.float64) + shift)


def write_encodings(
    path: Path, activations: Mapping[str, Quantization], parameters: Mapping[str, Quantization | None]
) -> None:
    """Version 1.0.0."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as old:
            if b'_encodings"' not in (start := old.read(4096)) and b'"encodings"' not in start:
                raise TensorferryError(f"{path} holds something other than encodings", hint="choose another name")
    first, weights = next(iter(activations.values()), None), [quant for quant in parameters.values() if quant]
    document = {
        "version": "1.0.0",
        "producer": {"package": "tensorferry"},
        "activation_encodings": [_entry(*item) for item in activations.items()],
        "param_encodings": [_entry(*item) for item in parameters.items()],
        "quantizer_args": {
            "activation_bitwidth": first.bits if first else 32,
            "param_bitwidth": weights[0].bits if weights else 32,
            "dtype": "int",
            "is_symmetric": all(quant.is_symmetric for quant in weights),
            "per_channel_quantization": any(quant.axis is not None for quant in weights),
            "quant_scheme": "post_training_tf",
        },
    }
    with staged(path) as scratch:
        scratch.write_text(json.dumps(document, indent=2) + "\n", "utf-8")


def _entry(name: str, quant: Quantization | None) -> dict[str, Any]:
    if quant is None:
        return {"name": name, "dtype": "FLOAT", "bw": 32, "enc_type": "PER_TENSOR"}
    return {
        "name": name,
        "dtype": "INT",
        "bw": quant.bits,
        "enc_type": "PER_TENSOR" if quant.axis is None else "PER_CHANNEL",
        "is_sym": quant.dtype.kind == "i" and quant.is_symmetric,
        "scale": np.ravel(quant.scale).tolist(),
        "offset": np.ravel(quant.limits[0] - quant.zero_point).astype(float).tolist(),
    }
