"""The flags of quantization."""

from __future__ import annotations

import click

from tensorferry.cli.data_flags import preparing
from tensorferry.cli.flags import PATH, together

quantizing = together(
    click.option("--quantize", metavar="SCHEME", help="Quantize; `tensorferry formats` lists the schemes."),
    click.option("--calibration", type=PATH, metavar="DATA", help="Samples of the model's real inputs."),
    preparing,
    click.option("--recipe", metavar="NAME", help="best (the default), or plain minmax, percentile or mse ranges."),
    click.option("--no-equalize", "equalize", flag_value=False, default=None, help="Rescale no inner tensor."),
    click.option("--keep-float", multiple=True, metavar="NAME", help="Leave a layer in float; * matches any text."),
    click.option("--min-sqnr", type=float, metavar="DB", help="Raise layers to 16 bits or float until this is met."),
    click.option("--sensitivity", is_flag=True, default=None, help="Report what each layer alone loses."),
    click.option("--encodings", type=PATH, metavar="FILE", help="Take scales from AIMET encodings or MACE ranges."),
    click.option("--save-encodings", type=PATH, metavar="FILE", help="Write the scales as AIMET encodings."),
)
