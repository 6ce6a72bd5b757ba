"""The commands, and how a failure reaches the user."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence

import click

from tensorferry.cli.compare import compare
from tensorferry.cli.convert import convert
from tensorferry.cli.evaluate import evaluate
from tensorferry.cli.formats import formats
from tensorferry.cli.inspect import inspect
from tensorferry.cli.run import run as run_command
from tensorferry.cli.split import split
from tensorferry.errors import TensorferryError, UsageError, first_line
from tensorferry.text import printable

_INTERRUPTED = 128 + signal.SIGINT


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="tensorferry")
def app() -> None:
    """Take a neural network to the runtime it must run on, and prove that it is right."""


for _command in (convert, inspect, run_command, compare, evaluate, split, formats):
    app.add_command(_command)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command and give its exit status."""
    try:
        return int(app.main(arguments, "tensorferry", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        command = error.ctx.command_path if isinstance(error, click.UsageError) and error.ctx else "tensorferry"
        return _fail(UsageError(error.format_message(), hint=f"see `{command} --help`"))
    except TensorferryError as error:
        return _fail(error)
    except (click.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    except MemoryError:
        return _fail(TensorferryError("there is not enough memory"))
    except Exception as error:
        hint = "this is a fault in tensorferry; TENSORFERRY_DEBUG=1 shows where"
        return _fail(TensorferryError(f"unexpected {type(error).__name__}: {first_line(error)}", hint=hint))


def _fail(error: TensorferryError) -> int:
    if os.environ.get("TENSORFERRY_DEBUG"):
        import traceback

        traceback.print_exc()
    print(printable(f"error: {error}"), file=sys.stderr)
    return error.exit_status
