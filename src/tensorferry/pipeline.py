"""The stages of a conversion, in order: read, simplify, quantize, lower, write, verify."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from tensorferry import plugins, supervision
from tensorferry.check.blame import Leg
from tensorferry.check.verification import Checked, File, Verification, verify
from tensorferry.errors import UnsupportedError, UsageError
from tensorferry.formats.base import Format
from tensorferry.formats.options import FormatOptions, ReadOptions, StrPath, WriteOptions, flag
from tensorferry.formats.reading.translation import read_graph
from tensorferry.formats.registry import all_formats, source_format, target_format
from tensorferry.formats.writing.lowering import lower_for
from tensorferry.ir import Graph
from tensorferry.quantization.boundary import set_io_type
from tensorferry.quantization.options import QuantizeOptions
from tensorferry.rewrite.engine.journal import journal
from tensorferry.rewrite.input_shapes import require_fixed_inputs, with_batch_of_one
from tensorferry.rewrite.layout.images import change_layout
from tensorferry.rewrite.simplify import known_rules, simplify
from tensorferry.staging import check_destination, staged
from tensorferry.summary import Conversion, ModelFile, size_on_disk

if TYPE_CHECKING:
    from tensorferry.quantization.result import Quantized


class SaveOptions(WriteOptions, QuantizeOptions, total=False):
    layout: str
    quantize: str
    io_type: str
    skip_rules: Collection[str]
    verify: bool


class ConvertOptions(ReadOptions, SaveOptions, total=False):
    pass


def convert(source: StrPath, destination: StrPath, **options: Unpack[ConvertOptions]) -> Conversion:
    """Convert a model and check the result. The keywords are the flags of `tensorferry convert`."""
    options = checked(options, ConvertOptions)
    reader = source_format(Path(source), options.get("source_format"))
    writer = target_format(Path(destination), options.get("target_format"))
    check_pairing(options, reader, writer)
    check_destination(Path(destination), [Path(source)], writer.is_replaceable_folder)
    parsed, graph = read_graph(reader, Path(source), options)
    files = [Path(source), *parsed.files]
    conversion = _convert_graph(File(reader, Path(source), graph, files), graph, writer, Path(destination), options)
    conversion.source = ModelFile(str(source), reader.name, len(parsed.layers), size_on_disk(files))
    return conversion


def load(source: StrPath, **options: Unpack[ReadOptions]) -> Graph:
    """A model as a graph, as it is in the file."""
    options = checked(options, ReadOptions)
    reader = source_format(Path(source), options.get("source_format"))
    check_pairing(options, reader, None)
    return read_graph(reader, Path(source), cast(FormatOptions, options))[1]


def save(graph: Graph, destination: StrPath, **options: Unpack[SaveOptions]) -> Conversion:
    """Like `convert`, from a graph, which is left as it is."""
    options = checked(options, SaveOptions)
    writer = target_format(Path(destination), options.get("target_format"))
    check_pairing(options, None, writer)
    return _convert_graph(None, graph.with_origins(), writer, Path(destination), cast(ConvertOptions, options))


def _convert_graph(
    source: File | None, as_read: Graph, writer: Format, destination: Path, options: ConvertOptions
) -> Conversion:
    def prepare(graph: Graph) -> Graph:
        if "layout" in options:
            change_layout(graph, options["layout"])
        simplify(graph)
        return graph

    def finish(graph: Graph) -> Graph:
        if "io_type" in options:
            set_io_type(graph, options["io_type"])
        return lower_for(writer, graph, options)

    if writer.needs_fixed_shapes:
        as_read = with_batch_of_one(as_read)
        require_fixed_inputs(as_read, writer.title)
    with journal(known_rules(options.get("skip_rules", ()))) as log:
        simplified = prepare(as_read.copy())
        # What quantizing loses is no fault, so the check has one leg before it and one after.
        if quantized := _quantize(simplified, writer, options):
            reference = quantized.graph.with_origins()
            legs = [
                Leg("simplifying", as_read, simplified, prepare),
                Leg("lowering", reference, finish(reference.copy()), finish),
            ]
        else:
            legs = [Leg("rewriting", as_read, finish(simplified), lambda graph: finish(prepare(graph)))]
        final, fired = legs[-1].after, dict(log.fired.most_common())
        with staged(destination, source.files if source else (), writer.is_replaceable_folder) as path:
            facts, check = dict(writer.write(final, path, options)), Checked(Verification("skipped"))
            written = ModelFile(
                str(destination), writer.name, facts.pop("operators", len(final.nodes)), size_on_disk([path.parent])
            )
            if options.get("verify", True):
                supervision.tell("stage", "verify")
                check = verify(source, legs, File(writer, path, final), options, quantized.samples if quantized else ())
    facts |= {**({"quantization": quantized.facts} if quantized and quantized.facts else {}), **check.facts}
    rows = {**(quantized.rows if quantized else {}), **writer.describe(destination, facts)}
    return Conversion(None, written, final, check.report, fired, facts, rows, as_read, check.samples)


def _quantize(graph: Graph, writer: Format, options: ConvertOptions) -> Quantized | None:
    """Every deliberate change of the model's numbers: what the user asked for, and what the target forces."""
    if "quantize" not in options and type(writer).adapt is Format.adapt:
        return None
    from tensorferry.quantization.quantizer import quantize_graph
    from tensorferry.quantization.result import Quantized

    if "quantize" in options:
        result = quantize_graph(graph, options["quantize"], options, writer.name)
    else:
        result = Quantized(graph.copy())
    return result if writer.adapt(result.graph, options) or "quantize" in options else None


def checked(options: Any, kind: type) -> Any:
    """The options without those that are None. Python itself does not check the keywords of `**options`."""
    plugins.load_installed()
    if unknown := sorted(options.keys() - kind.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument '{unknown[0]}'")
    given = {key: value for key, value in options.items() if not _is_unset(value)}
    return {"quantize": "int8", **given} if "encodings" in given and "quantize" in kind.__annotations__ else given


def _is_unset(value: object) -> bool:
    return value is None or (isinstance(value, tuple) and not value)


def check_pairing(options: Mapping[str, Any], reader: Format | None, writer: Format | None) -> None:
    for key in options.keys() & {key for form in all_formats().values() for key in form.options}:
        involved = (
            [writer] if key in WriteOptions.__annotations__ else [reader, writer] if key == "verify_with" else [reader]
        )
        if not any(form and key in form.options for form in involved):
            owners = " or ".join(form.title for form in all_formats().values() if key in form.options)
            raise UsageError(f"{flag(key)} is only for {owners}")
    scheme = options.get("quantize")
    if not scheme and (stray := sorted(options.keys() & QuantizeOptions.__annotations__.keys())):
        raise UsageError(f"{flag(stray[0])} needs --quantize")
    if writer and scheme and scheme not in writer.schemes:
        hint = f"it takes {', '.join(writer.schemes)}" if writer.schemes else "leave out --quantize"
        is_known = any(scheme in form.schemes for form in all_formats().values())
        raise (UnsupportedError if is_known else UsageError)(
            f"{writer.title} cannot hold the scheme '{scheme}'", hint=hint
        )
