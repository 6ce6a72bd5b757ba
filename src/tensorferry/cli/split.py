"""tensorferry split"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tensorferry.cli import flags


@click.command()
@click.argument("model", type=flags.PATH)
@click.argument("folder", type=flags.PATH)
@click.option("--at", multiple=True, metavar="TENSORS", help="Cut through these tensors. Repeat it for more cuts.")
@click.option("--remote", multiple=True, metavar="OPERATORS", help="Put these, by name or kind, in parts of their own.")
@click.option("--for", "target", metavar="FORMAT", help="Write all that this format supports, and the rest as ONNX.")
@click.option("--to", "target_format", metavar="FORMAT", help="The parts' format: by default ONNX, or TFLite from it.")
@flags.reading
@flags.writing
@click.option("--verify/--no-verify", default=True, help="Run the parts and compare with the whole. On by default.")
@flags.general
def split(model: Path, folder: Path, as_json: bool, **options: Any) -> None:
    """Cut MODEL into parts that run one after another, and write them to FOLDER."""
    from tensorferry.tools.split import splitting

    flags.show(splitting.split(model, folder, **options), as_json)
