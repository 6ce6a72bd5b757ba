"""What a user can ask for, as frozen records. Each field is a keyword in Python and a flag on the command line.

The public functions parse their keywords into these once. None stands for an option that was not given.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Literal, NamedTuple, Self, TypeAlias, get_args

from tensorferry.errors import UsageError

StrPath: TypeAlias = str | PathLike[str]
SourceModel: TypeAlias = StrPath | Any
"""A file or a folder; or PyTorch's `ExportedProgram`, or a module with `example_inputs=`."""
InputShapes: TypeAlias = str | Sequence[str] | Mapping[str, Sequence[int | None] | None]
StatePairs: TypeAlias = str | Sequence[str] | Mapping[str, str]
Definitions: TypeAlias = str | Sequence[str] | Mapping[str, str]
Data: TypeAlias = StrPath | Iterable[Any] | Callable[[], Iterable[Any]]
"""A file or a folder; an array, or arrays by input name; or an iterable of samples or batches."""

StreamAxis: TypeAlias = int | str | tuple[int, int]
"""The axis of time, and perhaps the frames of a call: 1, "1:4" or (1, 4)."""
Labels: TypeAlias = StrPath | Sequence[str]
"""The names of the classes, or a text file with one on each line."""
MaxRam: TypeAlias = int | Literal["least"]
ImageLayout: TypeAlias = Literal["nchw", "nhwc"]
IoType: TypeAlias = Literal["int8", "uint8", "int16", "float32"]
RecipeName: TypeAlias = Literal["best", "minmax", "percentile", "mse"]
Framework: TypeAlias = Literal["tensorflow", "torch"]
_MOST_THREADS = 256
_NORMALIZATION = ("mean", "std", "bgr")
_CHOICES = {"layout": ImageLayout, "io_type": IoType, "recipe": RecipeName, "verify_with": Framework}


def flag(key: str) -> str:
    special = {"source_format": "--from", "target_format": "--to", "constants": "--constant"}
    return special.get(key) or "--" + key.replace("_", "-")


@dataclass(frozen=True, kw_only=True, eq=False)
class Options:
    """A record of some keywords."""

    @classmethod
    def names(cls) -> set[str]:
        return {item.name for item in dataclasses.fields(cls)}

    @classmethod
    def among(cls, keywords: Mapping[str, Any]) -> Self:
        """The record of those keywords that are its fields."""
        names = cls.names()
        return cls(**{key: item for key, item in keywords.items() if key in names})

    def __post_init__(self) -> None:
        for key, kind in _CHOICES.items():
            if (chosen := getattr(self, key, None)) not in (None, *get_args(kind)):
                raise UsageError(f"there is no {flag(key)} '{chosen}'", hint=f"choose {' or '.join(get_args(kind))}")

    def given(self) -> dict[str, Any]:
        """The fields that do not have their default."""
        fields = dataclasses.fields(self)
        return {item.name: getattr(self, item.name) for item in fields if getattr(self, item.name) is not item.default}


@dataclass(frozen=True, kw_only=True, eq=False)
class ReadOptions(Options):
    """Which part of which model is read."""

    source_format: str | None = None
    inputs: InputShapes | None = None
    """As on the command line, "x=1x96x96x3,mask", or as {"x": (1, 96, 96, 3), "mask": None}."""
    outputs: str | Sequence[str] | None = None
    constants: Mapping[str, Any] | None = None
    """Inputs, or inner tensors, that always have these values."""
    state: StatePairs | None = None
    """Outputs that are the next call's inputs: "h=h_out,c=c_out", a list of such pairs, or {"h": "h_out"}."""
    weights: StrPath | None = None
    signature: str | None = None
    define: Definitions | None = None
    """What Keras's Lambda and custom layers compute: "lambda=x/255", a list of those, or {"lambda": "x/255"}."""
    verify_with: Framework | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class WriteOptions(Options):
    """What is written. Most of these belong to one format."""

    target_format: str | None = None
    runtime: str | None = None
    """Write what this runtime takes whole."""
    opset: int | None = None
    cpu: str | None = None
    max_ram: MaxRam | None = None
    """Layers are fused until the arena fits in so many bytes."""
    max_flash: int | None = None
    rows: bool = False
    """The image is handed over row by row."""
    threads: int | None = None
    external_weights: bool = False
    """The weights go to a binary file beside the source."""
    self_test: bool = False
    profile: bool = False
    """The code can time its layers with the caller's clock."""
    labels: Labels | None = None
    fused_lstm: bool = False
    """TFLite's fused operator is written, whose state the caller must reset."""
    ffmpeg_legacy: bool = False
    nnef_borders: bool = False
    prune_channels: bool | None = None
    """By default the format decides."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.max_ram, str) and self.max_ram != "least":
            raise UsageError(f"max_ram is a number of bytes or 'least', not '{self.max_ram}'")
        if self.threads is not None and not (isinstance(self.threads, int) and 1 <= self.threads <= _MOST_THREADS):
            raise UsageError(f"--threads takes a number from 1 to {_MOST_THREADS}, not '{self.threads}'")


@dataclass(frozen=True, kw_only=True, eq=False)
class FormatOptions(ReadOptions, WriteOptions, Mapping[str, Any]):
    """What a format's methods are given. A plugin may also read it as a mapping of the options that were given."""

    layout: ImageLayout | None = None
    quantize: str | None = None
    """The scheme."""
    io_type: IoType | None = None
    raw_input: bool = False
    """The model takes uint8 pixels, and applies `mean`, `std` and `bgr` itself."""

    def __getitem__(self, key: str) -> Any:
        return self.given()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.given())

    def __len__(self) -> int:
        return len(self.given())

    def for_reading(self) -> FormatOptions:
        return FormatOptions(**ReadOptions.among(self).given())


@dataclass(frozen=True, kw_only=True, eq=False)
class DataOptions(Options):
    """How samples are prepared, and where they are run."""

    mean: float | Sequence[float] | None = None
    """The model receives (x - mean) / std. One number, or one for each channel in the model's order."""
    std: float | Sequence[float] | None = None
    bgr: bool = False
    """The data is RGB and the model takes BGR."""
    resize: str | None = None
    """"stretch", "crop", "pad", a shorter side to crop from ("256"), or a size for open dimensions ("240x320")."""
    hop: int | None = None
    """The steps from one window of a recording to the next. By default windows do not overlap."""
    columns: str | Sequence[str | int] | None = None
    """Those of a table, or the channels of a sound, that the model receives: by name, or by number from 1."""
    cluster: str | None = None
    """The address of a Dask scheduler, or "local"."""

    @property
    def normalizes(self) -> bool:
        return self.mean is not None or self.std is not None

    def normalization(self) -> dict[str, Any]:
        """Those of the fields that `--raw-input` builds into a model which were given."""
        return {key: item for key, item in self.given().items() if key in _NORMALIZATION}

    def for_pixels(self) -> Self:
        """For the data of such a model."""
        return dataclasses.replace(self, mean=None, std=None, bgr=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class QuantizeOptions(DataOptions):
    """How the ranges and the weights of a scheme are chosen."""

    calibration: Data | None = None
    recipe: RecipeName | None = None
    """"best" by default. The others are plain choices of ranges, with weights rounded to the nearest."""
    equalize: bool = True
    """False keeps every inner tensor what it is in the source."""
    keep_float: Collection[str] = ()
    """Names of layers, which may hold * and ?."""
    min_sqnr: float | None = None
    sensitivity: bool = False
    """Report what each layer alone loses."""
    ranges: Mapping[str, tuple[float, float]] | None = None
    """The least and the greatest number of some activations, by layer or tensor. On the command line use a file."""
    encodings: StrPath | None = None
    save_encodings: StrPath | None = None

    @property
    def names_inner_tensors(self) -> bool:
        """Whether they must stay what they are in the source."""
        return bool(self.keep_float or self.ranges or self.encodings or self.save_encodings or not self.equalize)


class StreamOptions(NamedTuple):
    axis: int
    """Of the source's input."""
    frames: int

    @classmethod
    def parse(cls, given: StreamAxis) -> StreamOptions:
        text = ":".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
        if not (match := re.fullmatch(r"(-?\d{1,9})(?::0*([1-9]\d{0,8}))?", text)):
            raise UsageError(f"--stream takes an axis and perhaps a number of frames, like 1 or 1:4, not '{text}'")
        return cls(int(match[1]), int(match[2] or 1))


@dataclass(frozen=True, kw_only=True, eq=False)
class ConversionOptions:
    """Each stage is given only its own part."""

    formats: FormatOptions = field(default_factory=FormatOptions)
    quantization: QuantizeOptions = field(default_factory=QuantizeOptions)
    stream: StreamOptions | None = None
    skip_rules: Collection[str] = ()
    verify: bool = True
    check_data: Data | None = None
    """The user's own inputs for the check. They are prepared like those for calibration."""
    normalization: DataOptions | None = None
    """What `--raw-input` builds into the model. Its data is then pixels, so `quantization` has none of it."""

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> ConversionOptions:
        keywords = {"quantize": "int8", **keywords} if "encodings" in keywords else keywords
        quantizing = QuantizeOptions.names() - (DataOptions.names() if "check_data" in keywords else set())
        normalization = DataOptions.among(keywords).normalization() if keywords.get("raw_input") else None
        if normalization is not None:
            keywords = {key: item for key, item in keywords.items() if key not in _NORMALIZATION}
        if "check_data" in keywords and not keywords.get("verify", True):
            raise UsageError("--check-data is for the check, which --no-verify skips")
        if not keywords.get("quantize") and (stray := sorted(keywords.keys() & quantizing)):
            raise UsageError(f"{flag(stray[0])} needs --quantize{' or --raw-input' * (stray[0] in _NORMALIZATION)}")
        return cls(
            formats=FormatOptions.among(keywords),
            quantization=QuantizeOptions.among(keywords),
            stream=StreamOptions.parse(keywords["stream"]) if "stream" in keywords else None,
            skip_rules=keywords.get("skip_rules", ()),
            verify=keywords.get("verify", True),
            check_data=keywords.get("check_data"),
            normalization=None if normalization is None else DataOptions(**normalization),
        )
