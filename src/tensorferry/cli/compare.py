"""tensorferry compare"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tensorferry.cli import data_flags, flags
from tensorferry.cli.report_flag import check_report, report_flag, write_report


@click.command()
@click.argument("a", type=flags.PATH)
@click.argument("b", type=flags.PATH)
@click.option("--data", type=flags.PATH, metavar="DATA", help="Samples for A. By default the inputs are random.")
@flags.reading
@data_flags.preprocessing
@data_flags.runtime
@report_flag
@flags.general
def compare(a: Path, b: Path, report: Path | None, as_json: bool, **options: Any) -> None:
    """Find where B first differs from A. The flags for reading are about A."""
    from tensorferry.tools.compare import comparison

    check_report(report, a, b)
    result = comparison.compare(a, b, **options)
    flags.show(result, as_json)
    write_report(result, report)
