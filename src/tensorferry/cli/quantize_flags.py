"""The flags of quantization."""

from __future__ import annotations

import click

from tensorferry.cli.flags import PATH, together

quantizing = together(
    click.option("--quantize", metavar="SCHEME", help="Quantize; `tensorferry formats` lists the schemes."),
    click.option("--calibration", type=PATH, metavar="DATA", help="Samples of the model's real inputs."),
)
