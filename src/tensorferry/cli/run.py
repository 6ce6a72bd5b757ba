"""tensorferry run"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tensorferry.cli import data_flags, flags


@click.command()
@click.argument("model", type=flags.PATH)
@click.option("--data", type=flags.PATH, required=True, metavar="DATA", help="Arrays, images or CSV.")
@click.option("-o", "--output", "destination", type=flags.PATH, metavar="FILE", help="An .npz, .npy or .csv file.")
@flags.reading
@data_flags.preparing
@click.option("--raw", is_flag=True, help="Give quantized outputs as integers.")
@click.option("--keep-state", is_flag=True, help="Carry the model's state from each sample to the next.")
@data_flags.runtime
@flags.general
def run(model: Path, as_json: bool, **options: Any) -> None:
    """Run MODEL, or the manifest of a split one, on your data."""
    from tensorferry.tools import running

    flags.show(running.run(model, **options), as_json)
