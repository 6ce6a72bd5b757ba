"""tensorferry inspect"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tensorferry.cli import flags
from tensorferry.cli.report_flag import check_report, report_flag, timings_flag, write_report


@click.command()
@click.argument("model", type=flags.PATH)
@flags.reading
@click.option("--for", "target", metavar="FORMAT", help="Say whether the model converts to this, and if not, why.")
@flags.runtime
@flags.writing
@click.option("--tensorboard", type=flags.PATH, metavar="DIR", help="Write the graph for TensorBoard.")
@report_flag
@timings_flag
@click.option("-v", "--verbose", is_flag=True, help="Show each operator's inputs, constants and attributes.")
@flags.general
def inspect(model: Path, report: Path | None, verbose: bool, as_json: bool, **options: Any) -> None:
    """Show what is in MODEL, even one that cannot be converted."""
    from tensorferry.tools.inspect import inspection

    check_report(report, model)
    result = inspection.inspect(model, **options)
    if verbose and not as_json:
        click.echo(result.text(verbose=True))
    else:
        flags.show(result, as_json)
    write_report(result, report)
