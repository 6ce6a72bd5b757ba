"""`--report`, which convert, inspect and compare share."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tensorferry.cli.flags import PATH
from tensorferry.errors import UsageError

report_flag = click.option("--report", type=PATH, metavar="FILE.html", help="Write a page with the graph and charts.")
timings_flag = click.option(
    "--timings", type=PATH, metavar="LOG", help="Show the times that code with --profile printed."
)


def check_report(path: Path | None, *models: Path) -> None:
    """Refuse a wrong name before the work, not after it."""
    if path:
        from tensorferry.tools.report.reporting import check_name

        check_name(path)
        if any(path.resolve() == model.resolve() for model in models):
            raise UsageError(f"{path} cannot be both the report and a model")


def write_report(result: Any, path: Path | None, timings: Path | None = None) -> None:
    if path:
        from tensorferry.tools.report.reporting import report

        report(result, path, timings=timings)
        click.echo(f"the report is {path}", err=True)
