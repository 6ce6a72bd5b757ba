"""Running a model that takes pixels, alone or beside models that take them normalized."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.errors import UsageError
from tensorferry.options import DataOptions
from tensorferry.rewrite.pixels.interface import described, is_pixels, recorded_normalization, with_raw_input
from tensorferry.tools.models import Model


def share_pixels(models: Sequence[Model], options: DataOptions) -> DataOptions:
    """If one model was made with `--raw-input`, makes them all take pixels. Gives the options left for the data.

    A file that has no room for the record of that flag is known by its uint8 input beside another's real one.
    """
    records = [recorded_normalization(model.graph) for model in models]
    takes_pixels = [any(map(is_pixels, model.graph.inputs)) for model in models]
    is_mixed = options.normalizes and any(takes_pixels) and not all(takes_pixels)
    if not (any(records) or is_mixed):
        return options
    chosen = options if options.normalization() else next(filter(None, records))
    for model, record, is_raw in zip(models, records, takes_pixels, strict=True):
        if record and all(records) and options.normalization() and described(record) != described(options):
            raise UsageError(
                f"{model.name} was made with --raw-input, and applies {described(record)} itself",
                hint="leave out --mean, --std and --bgr",
            )
        if record:
            model.notes.append(f"{model.name} is given pixels, and applies {described(record)} itself")
        elif is_raw and chosen.normalizes:
            model.notes.append(f"{model.name} takes uint8, so it is given the pixels as they are")
        else:
            model.graph = with_raw_input(model.graph, chosen)
            model.notes.append(f"{model.name} is given the same pixels after {described(chosen)}")
    return options.for_pixels()
