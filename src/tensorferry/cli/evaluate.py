"""tensorferry evaluate"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tensorferry.cli import data_flags, flags


@click.command()
@click.argument("models", type=flags.PATH, nargs=-1, required=True)
@click.option("--data", type=flags.PATH, required=True, metavar="DATA", help="Labelled arrays, CSV or class folders.")
@flags.reading
@data_flags.preparing
@data_flags.runtime
@flags.general
def evaluate(models: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Measure the top-1 and top-5 accuracy of MODELS, side by side."""
    from tensorferry.tools import evaluation

    flags.show(evaluation.evaluate(models, **options), as_json)
