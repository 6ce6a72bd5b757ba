"""`convert --help`, with its flags grouped by purpose."""

from __future__ import annotations

import click

SECTIONS = {
    "Common": "--to --inputs --outputs --layout --quantize --calibration --io-type --runtime --cpu --report --json -h",
    "Reading the source": "--from --weights --signature --constant --define --plugin",
    "Preparing samples": "--mean --std --bgr --raw-input --resize --hop --columns --cluster",
    "Sound and sensors": "--state --stream",
    "Tuning quantization": "--recipe --min-sqnr --keep-float --sensitivity --no-equalize --encodings --save-encodings",
    "C and WebAssembly": "--max-ram --rows --max-flash --threads --external-weights --prune-channels",
    "On your own board": "--self-test --profile --timings --labels",
    "Other targets": "--opset --fused-lstm --ffmpeg-legacy --nnef-borders",
    "The check": "--check-data --verify-with --verify --skip-rule --verbose",
}
_WIDEST_FLAG = 25


class SectionedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {flag: param.get_help_record(ctx) for param in self.get_params(ctx) for flag in param.opts}
        for title, flags in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(list(filter(None, map(records.get, flags.split()))), col_max=_WIDEST_FLAG)
