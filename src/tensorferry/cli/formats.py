"""tensorferry formats"""

from __future__ import annotations

import json

import click

from tensorferry.cli import flags
from tensorferry.formats.registry import all_formats


@click.command()
@flags.general
def formats(as_json: bool) -> None:
    """List the formats, their quantization schemes, and which runtimes are installed."""
    listed = [
        {
            "name": form.name,
            "read": form.can_read,
            "write": form.can_write,
            "suffixes": list(form.suffixes),
            "schemes": list(form.schemes),
            "runtime": form.installed_runtime(),
            **({"runtimes": list(form.runtimes)} if form.runtimes else {}),
            **({"cpus": list(form.cpus)} if form.cpus else {}),
        }
        for form in sorted(all_formats().values(), key=lambda form: form.name)
    ]
    if as_json:
        return click.echo(json.dumps({"formats": listed}, indent=2))
    click.echo(f"{'format':12}{'':13}{'runtime':30}schemes")
    for form in (all_formats()[str(entry["name"])] for entry in listed):
        ways = ", ".join(way for way, able in (("read", form.can_read), ("write", form.can_write)) if able)
        runtime = form.installed_runtime() or "none installed"
        click.echo(f"{form.name:12}{ways:13}{runtime:30}{', '.join(form.schemes)}".rstrip())
        if form.runtimes:
            click.echo(f"{'':12}--runtime {', '.join(form.runtimes)}")
        if form.cpus:
            click.echo(f"{'':12}--cpu {', '.join(form.cpus)}")
