"""tensorferry convert"""

from __future__ import annotations

from pathlib import Path
from typing import Any, get_args

import click

from tensorferry.cli import data_flags, flags
from tensorferry.cli.quantize_flags import quantizing
from tensorferry.cli.report_flag import check_report, report_flag, timings_flag, write_report
from tensorferry.cli.sections import SectionedCommand
from tensorferry.options import ImageLayout, IoType


@click.command(cls=SectionedCommand)
@click.argument("source", type=flags.PATH)
@click.argument("destination", type=flags.PATH)
@click.option("--to", "target_format", metavar="FORMAT", help="The format to write, if the suffix does not tell.")
@flags.reading
@click.option(
    "--layout",
    type=click.Choice(get_args(ImageLayout), case_sensitive=False),
    help="The layout of image inputs and outputs.",
)
@click.option("--stream", metavar="AXIS[:FRAMES]", help="Take the new frames along this axis, in place of a window.")
@click.option("--raw-input", is_flag=True, default=None, help="Take uint8 pixels; build in --mean, --std and --bgr.")
@quantizing
@click.option(
    "--io-type",
    type=click.Choice(get_args(IoType)),
    metavar="TYPE",
    help="Of quantized inputs and outputs: int8, uint8, int16 or float32.",
)
@flags.runtime
@flags.writing
@click.option(
    "--prune-channels/--no-prune-channels", default=None, help="Remove provably constant or unused channels. On for C."
)
@click.option("--skip-rule", "skip_rules", multiple=True, metavar="NAME", help="Turn one rule or pass off.")
@click.option(
    "--verify/--no-verify", default=True, help="Run the result and compare it with the source. On by default."
)
@click.option("--check-data", type=flags.PATH, metavar="DATA", help="Check on these inputs, not on random ones.")
@data_flags.runtime
@report_flag
@timings_flag
@click.option("-v", "--verbose", is_flag=True, help="List the rules and passes that fired.")
@flags.general
def convert(source: Path, destination: Path, report: Path | None, as_json: bool, verbose: bool, **options: Any) -> None:
    """Convert SOURCE to DESTINATION, and check the result in its runtime."""
    from tensorferry import pipeline

    check_report(report, source, destination)
    if (timings := options.pop("timings")) and not (report and options["profile"]):
        raise click.UsageError("--timings needs --report and --profile here; `inspect` needs neither")
    conversion = pipeline.convert(source, destination, **options)
    flags.show(conversion, as_json)
    write_report(conversion, report, timings)
    for name, count in conversion.rules.items() if verbose else ():
        click.echo(f"{count:6} {name}", err=as_json)
