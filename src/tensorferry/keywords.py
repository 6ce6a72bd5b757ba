"""The keywords of the public functions, for type checkers. `options.py` says what each means."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypedDict

from tensorferry import plugins
from tensorferry.options import Data, Definitions, InputShapes, Labels, MaxRam, StatePairs, StreamAxis, StrPath


class ReadKeywords(TypedDict, total=False):
    source_format: str
    inputs: InputShapes
    outputs: str | Sequence[str]
    constants: Mapping[str, Any]
    state: StatePairs
    weights: StrPath
    signature: str
    define: Definitions
    verify_with: str


class WriteKeywords(TypedDict, total=False):
    target_format: str
    opset: int
    runtime: str
    cpu: str
    max_ram: MaxRam
    max_flash: int
    threads: int
    external_weights: bool
    rows: bool
    self_test: bool
    profile: bool
    labels: Labels
    fused_lstm: bool
    ffmpeg_legacy: bool
    nnef_borders: bool
    prune_channels: bool


class DataKeywords(TypedDict, total=False):
    mean: float | Sequence[float]
    std: float | Sequence[float]
    bgr: bool
    resize: str
    hop: int
    columns: str | Sequence[str | int]
    cluster: str


class QuantizeKeywords(DataKeywords, total=False):
    calibration: Data
    recipe: str
    equalize: bool
    keep_float: Collection[str]
    min_sqnr: float
    sensitivity: bool
    ranges: Mapping[str, tuple[float, float]]
    encodings: StrPath
    save_encodings: StrPath


class SaveKeywords(WriteKeywords, QuantizeKeywords, total=False):
    runtime: str
    layout: str
    quantize: str
    io_type: str
    raw_input: bool
    stream: StreamAxis
    skip_rules: Collection[str]
    verify: bool
    check_data: Data


class LoadKeywords(ReadKeywords, total=False):
    example_inputs: Any


class ConvertKeywords(LoadKeywords, SaveKeywords, total=False):
    pass


class FormatKeywords(ReadKeywords, WriteKeywords, total=False):
    pass


class InspectKeywords(FormatKeywords, total=False):
    runtime: str


class RunKeywords(ReadKeywords, DataKeywords, total=False):
    pass


def accept(keywords: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """Start a public function: load installed plugins, and give the keywords that are set.

    Python itself does not check the names in `**keywords`.
    """
    plugins.load_installed()
    if unknown := sorted(keywords.keys() - kind.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument '{unknown[0]}'")
    return {key: item for key, item in keywords.items() if not _is_unset(item)}


def _is_unset(item: object) -> bool:
    return item is None or (isinstance(item, tuple) and not item)
