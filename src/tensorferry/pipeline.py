"""The stages of a conversion, in order: read, simplify, quantize, lower, write, verify."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from tensorferry import supervision
from tensorferry.check.blame import Leg
from tensorferry.check.inputs import GivenInputs, calibration_inputs, users_inputs
from tensorferry.check.sides import from_source
from tensorferry.check.verification import Checked, File, Verification, verify
from tensorferry.errors import UnsupportedError, UsageError
from tensorferry.formats.base import Format
from tensorferry.formats.detectors import with_fixed_detections
from tensorferry.formats.keeping import lower_keeping_runtimes
from tensorferry.formats.lowering import lower_for
from tensorferry.formats.reading.classical import refusing_classical_models
from tensorferry.formats.reading.source import Source
from tensorferry.formats.reading.translation import read_graph
from tensorferry.formats.reading.wrappers import Found, opened
from tensorferry.formats.registry import check_pairing, writer_for
from tensorferry.formats.writing.written import Written, WrittenByPlugin
from tensorferry.ir import Graph
from tensorferry.ir.float16 import widen_halves
from tensorferry.ir.lineage import digest, lineage
from tensorferry.keywords import ConvertKeywords, LoadKeywords, SaveKeywords, accept
from tensorferry.options import (
    ConversionOptions,
    FormatOptions,
    SourceModel,
    StrPath,
)
from tensorferry.quantization.boundary import set_io_type
from tensorferry.rewrite.engine.journal import journal
from tensorferry.rewrite.engine.rules import REGISTRY
from tensorferry.rewrite.input_shapes import require_fixed_inputs, with_batch_of_one
from tensorferry.rewrite.layout.images import change_layout
from tensorferry.rewrite.pixels.folding import fold_normalization
from tensorferry.rewrite.pixels.integers import pixel_ranges, take_pixels_as_quantized
from tensorferry.rewrite.pixels.interface import is_pixels, replaced_inputs, with_raw_input
from tensorferry.rewrite.simplify import CLEAN_UP, settle, simplify
from tensorferry.staging import check_destination, staged
from tensorferry.summary import Conversion, Findings, ModelFile, size_on_disk

if TYPE_CHECKING:
    from tensorferry.quantization.result import Quantized
    from tensorferry.quantization.schemes import Scheme


def convert(source: SourceModel, destination: StrPath, **options: Unpack[ConvertKeywords]) -> Conversion:
    """Convert a model and check the result. The keywords are the flags of `tensorferry convert`."""
    with _as_file(source, accept(options, ConvertKeywords)) as (found, keywords):
        parsed, reader, path = ConversionOptions.parse(keywords), found.form, found.path
        writer = writer_for(Path(destination), parsed.formats, reader)
        check_destination(Path(destination), found.protected, writer.is_replaceable_folder)
        model, graph = read_graph(reader, path, parsed.formats)
        files = [path, *model.files]
        graph = with_raw_input(graph, parsed.normalization) if parsed.normalization else graph
        file = File(reader, path, graph, [*files, *found.protected])
        with refusing_classical_models(graph, reader, writer):
            conversion = _convert_graph(file, graph, writer, Path(destination), parsed, model)
        if conversion.verification.source_runtime:
            conversion.graph.notes = list(map(model.once_checked, conversion.graph.notes))
        name = found.name if isinstance(source, str | PathLike) else type(source).__name__
        conversion.source = ModelFile(name, reader.name, len(model.layers), size_on_disk(files))
    return conversion


def load(source: SourceModel, **options: Unpack[LoadKeywords]) -> Graph:
    """A model as a graph, as it is in the file."""
    with _as_file(source, accept(options, LoadKeywords)) as (found, keywords):
        parsed = FormatOptions.among(keywords)
        check_pairing(parsed, found.form, None)
        return read_graph(found.form, found.path, parsed)[1]


@contextlib.contextmanager
def _as_file(source: SourceModel, keywords: dict[str, Any]) -> Iterator[tuple[Found, dict[str, Any]]]:
    """A PyTorch model in memory is saved. That file is our own, so PyTorch may load it for the check."""
    if isinstance(source, str | PathLike):
        if "example_inputs" in keywords:
            raise UsageError("example_inputs= is for a PyTorch module, not for a file")
        with opened(Path(source), keywords.get("source_format")) as found:
            yield found, keywords
        return
    from tensorferry.formats.pytorch.exporting import saved

    with saved(source, keywords.get("example_inputs")) as path:
        yield Found(path, keywords.get("source_format")), {"verify_with": "torch", **keywords}


def save(graph: Graph, destination: StrPath, **options: Unpack[SaveKeywords]) -> Conversion:
    """Like `convert`, from a graph, which is left as it is."""
    parsed = ConversionOptions.parse(accept(options, SaveKeywords))
    writer = writer_for(Path(destination), parsed.formats, None)
    graph = with_raw_input(graph, parsed.normalization) if parsed.normalization else graph
    return _convert_graph(None, graph.with_origins(), writer, Path(destination), parsed)


def _convert_graph(
    source: File | None,
    as_read: Graph,
    writer: Format,
    destination: Path,
    options: ConversionOptions,
    model: Source | None = None,
) -> Conversion:
    source_digest = digest(as_read) if options.formats.profile else ""
    as_read = _with_sizes_fixed(as_read, writer, options)
    _require_known_rules(options.skip_rules, as_read, writer, options.formats)
    simplifying = functools.partial(_simplify, writer=writer, options=options)
    given = None if options.check_data is None else users_inputs(options.check_data, as_read, options.quantization)
    with journal(options.skip_rules) as log:
        simplified = simplifying(as_read.copy())
        if options.stream:
            reference, quantized, streaming = _stream(simplified, writer, options, given)
        else:
            quantized, streaming = _quantize(simplified, writer, options, given), None
            reference = quantized.graph.with_origins() if quantized else simplified
        writer, final, is_copy = lower_keeping_runtimes(
            None if streaming else model,
            writer,
            options.formats,
            lambda form: _lower(reference.copy(), form, options.formats),
            destination,
        )
        final.lineage = lineage(source_digest, as_read, final) if source_digest else None
        lowering = functools.partial(_lower, writer=writer, options=options.formats)
        if is_copy:
            legs, quantized = [Leg("copying", as_read, final, [])], None
        elif quantized or streaming:  # Those change numbers on purpose, so the check has legs before them and after.
            legs = [
                Leg("simplifying", as_read, simplified, [simplifying]),
                *filter(None, [streaming]),
                Leg("lowering", reference, final, [lowering]),
            ]
        else:
            legs = [Leg("rewriting", as_read, final, [simplifying, lowering])]
        fired = {} if is_copy else dict(log.fired.most_common())
        with staged(destination, source.files if source else (), writer.is_replaceable_folder) as path:
            written, size = _write(final, writer, path, options.formats), size_on_disk([path.parent])
            check = Checked(Verification("skipped"))
            if options.verify:
                supervision.tell("stage", "verify")
                windows = quantized.samples if quantized and not (streaming and streaming.frames) else ()
                given = given or calibration_inputs(simplified, windows)
                check = verify(source, legs, File(writer, path, final), options.formats, given)
            if quantized:
                quantized.save_side_files(options.quantization)
    operators = len(final.nodes) if written.operators is None else written.operators
    stream = streaming.streamed.report if streaming and streaming.streamed else None
    findings = Findings(quantized.report if quantized else None, written, check.measured, stream)
    target = ModelFile(str(destination), writer.name, operators, size)
    compared = streaming.before if streaming else as_read
    return Conversion(None, target, final, check.report, fired, findings, compared, check.samples)


def _with_sizes_fixed(graph: Graph, writer: Format, options: ConversionOptions) -> Graph:
    if options.stream:
        from tensorferry.rewrite.stream.streaming import with_one_stream

        return with_one_stream(graph, options.stream)
    graph = writer.with_needed_sizes(graph, options.formats)
    if writer.needs_fixed_shapes:
        graph = with_batch_of_one(graph)
        require_fixed_inputs(graph, writer.title)
    return with_fixed_detections(graph, writer, options.skip_rules)


def _stream(
    graph: Graph, writer: Format, options: ConversionOptions, given: GivenInputs | None
) -> tuple[Graph, Quantized | None, Leg]:
    """Gives the graph to lower, and the leg of the check that starts with the streamed one.

    A window is quantized as it would be without streaming. Where there is none, or a layer remembers more than one,
    the streamed model is quantized instead, and so calibrated on whole streams.
    """
    from tensorferry.quantization.calibrate.frames import open_streams
    from tensorferry.rewrite.stream.streaming import stream

    assert options.stream
    target = writer.lowering_target(graph, options.formats)
    streaming = functools.partial(
        stream, options=options.stream, is_channels_last=bool(target and target.is_channels_last)
    )
    streamed = streaming(graph)
    has_window = not (streamed.timing.trunk.recurrences or streamed.timing.trunk.is_endless)
    quantized = _quantize(graph, writer, options, given) if has_window else None
    streamed = streaming(quantized.graph) if quantized else streamed
    before = streamed.graph.with_origins()
    tidying = functools.partial(_tidied, writer=writer, options=options.formats)
    leg = Leg("simplifying the stream", before, tidying(before.copy()), [tidying], streamed)
    if has_window:
        return leg.after.with_origins(), quantized, leg
    if options.quantization.calibration is not None:
        calibration = open_streams(streamed, options.quantization)
        options = replace(options, quantization=replace(options.quantization, calibration=calibration))
    quantized = _quantize(leg.after, writer, options, None)
    leg.frames = calibration_inputs(leg.after, quantized.samples if quantized else ()).samples
    return (quantized.graph if quantized else leg.after).with_origins(), quantized, leg


def _tidied(graph: Graph, writer: Format, options: FormatOptions) -> Graph:
    """Most rules would undo some of the quantizer's choices."""
    if graph.is_quantized:
        settle(graph, CLEAN_UP)
    else:
        simplify(graph)
    writer.fuse(graph, options)
    return graph


def _require_known_rules(names: Collection[str], graph: Graph, writer: Format, options: FormatOptions) -> None:
    if names:
        writer.lowering_target(graph, options)  # This loads its own rules.
        REGISTRY.require_known(names, writer.rules_package)


def _simplify(graph: Graph, writer: Format, options: ConversionOptions) -> Graph:
    formats = options.formats
    if formats.io_type or formats.quantize not in (None, "float16") or not writer.has_float16:
        widen_halves(graph)
    if formats.layout:
        change_layout(graph, formats.layout)
    simplify(graph)
    if formats.raw_input and fold_normalization(graph, for_integers=bool(_pixel_bits(graph, writer, formats))):
        settle(graph, CLEAN_UP)
    if not options.quantization.names_inner_tensors:
        writer.arrange(graph, formats)
    if not options.stream:  # Or that waits until the layers carry their state.
        writer.fuse(graph, formats)
    return graph


def _quantize(graph: Graph, writer: Format, options: ConversionOptions, given: GivenInputs | None) -> Quantized | None:
    """Every deliberate change of the model's numbers: what the user asked for, and what the target forces."""
    name = options.formats.quantize
    if not name and not writer.adapts(graph, options.formats):
        return None
    from tensorferry.quantization.quantizer import quantize_graph
    from tensorferry.quantization.result import Quantized

    quantizing = options.quantization
    if (bits := _pixel_bits(graph, writer, options.formats)) and quantizing.calibration is not None:
        quantizing = replace(quantizing, ranges={**pixel_ranges(graph, bits), **(quantizing.ranges or {})})
    result = (
        quantize_graph(graph, _scheme(name, graph, writer, options.formats), quantizing)
        if name
        else Quantized(graph.copy())
    )
    if not writer.adapt(result.graph, options.formats):
        return result if name else None
    if not result.report:  # Or its loss is measured already.
        from tensorferry.quantization.forced import loss_note

        samples = [list(map(from_source, graph.inputs, sample)) for sample in given.samples] if given else []
        result.graph.notes.append(loss_note(writer.title, graph, result.graph, samples))
    return result


def _scheme(name: str, graph: Graph, writer: Format, options: FormatOptions) -> Scheme:
    from tensorferry.quantization.schemes import scheme_named, with_integer_boundary

    target = writer.lowering_target(graph, options)
    scheme = (target and target.schemes.get(name)) or scheme_named(name)
    return scheme if options.io_type in (None, "float32") else with_integer_boundary(scheme)


def _pixel_bits(graph: Graph, writer: Format, options: FormatOptions) -> int | None:
    """Those of the integers that the pixels of `--raw-input` will be held in, if they have one scale."""
    if not (options.raw_input and options.quantize):
        return None
    grid = _scheme(options.quantize, graph, writer, options).activations
    return grid.bits if grid and not grid.is_per_channel else None


def _lower(graph: Graph, writer: Format, options: FormatOptions) -> Graph:
    if options.io_type:
        set_io_type(graph, options.io_type)
    take_pixels_as_quantized(graph, may_cast=writer.casts_uint8)
    lowered = lower_for(writer, graph, options)
    if not all(is_pixels(lowered.inputs[place]) for place in replaced_inputs(lowered)):
        raise UnsupportedError(f"{writer.title} cannot take uint8 pixels", hint="leave out --raw-input")
    return lowered


def _write(graph: Graph, writer: Format, path: Path, options: FormatOptions) -> Written:
    written = writer.write(graph, path, options)
    return written if isinstance(written, Written) else WrittenByPlugin(written.get("operators"), keys=written)
