"""The flags that say how data is prepared, and where it is processed."""

from __future__ import annotations

from typing import get_args

import click

from tensorferry.cli.flags import together
from tensorferry.options import Framework


def numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(item) for item in text.strip("[]() ").split(","))
    except ValueError:
        raise ValueError(f"'{text}' is no list of numbers, like 127.5 or 123.7,116.3,103.5") from None


preprocessing = together(
    click.option("--mean", type=numbers, metavar="M[,M,M]", help="Subtract this from the data. Pixels are 0 to 255."),
    click.option("--std", type=numbers, metavar="S[,S,S]", help="Then divide by this."),
    click.option("--bgr", is_flag=True, default=None, help="The model takes BGR, and the data is RGB."),
    click.option(
        "--resize", metavar="HOW", help="stretch (the default for image files), crop, pad, a shorter side, or HxW."
    ),
    click.option("--hop", type=int, metavar="STEPS", help="From one window of a recording to the next."),
    click.option("--columns", metavar="x,y,z", help="The columns of a table that the model receives, or channels."),
)
preparing = together(
    preprocessing,
    click.option("--cluster", metavar="ADDRESS", help="Process the data on a Dask scheduler, or on `local` workers."),
)
"""One flag for each key of `DataOptions`."""
runtime = click.option(
    "--verify-with",
    type=click.Choice(get_args(Framework)),
    help="Run the model in its own framework. Only for files that you trust: torch's loader unpickles.",
)
