"""Rewrites operators.md from the readers' and writers' tables."""

import textwrap
from pathlib import Path

from tensorferry.formats.registry import all_formats
from tensorferry.rewrite.decompositions import decompositions
from tensorferry.rewrite.simplify import BUILT_IN_RULES

PAGE = Path(__file__).with_name("operators.md")
INTRODUCTION = """# Operators

`python docs/generate_operators.py` makes this page from the code's tables.

ONNX's operators are the graph's own, so all of them are read and written. For the other formats, "reads" lists
the format's operators, and "writes" the graph's operators that it takes as they are, some only under conditions.
Whatever is [decomposed](#decompositions) into those is written too. `tensorferry inspect MODEL --for TARGET` tells
for a given model.
"""


def paragraph(label, names):
    return textwrap.fill(
        f"**{label}** {', '.join(f'`{name}`' for name in names)}", 120, break_on_hyphens=False, break_long_words=False
    )


def page():
    parts, titles = [INTRODUCTION.strip()], {}
    for form in sorted(all_formats().values(), key=lambda form: form.name):
        titles.setdefault(tuple(map(tuple, form.operators())), []).append(form.title)
    for (read, written), names in titles.items():
        sides = [paragraph(label, ops) for label, ops in (("Reads", read), ("Writes", written)) if ops]
        parts += [f"## {' and '.join(names)}", *sides] if sides else []
    for title, rules in (("Rules", BUILT_IN_RULES), ("Decompositions", decompositions())):
        rows = [
            f"| `{item.name}` | {' '.join(item.function.__doc__.splitlines()[0].split())} |".replace(
                "|x|", "abs(x)"
            ).replace("*", "\\*")
            for item in rules
        ]
        parts += [f"## {title}", "\n".join(["| Name, for `--skip-rule` | What it does |", "| --- | --- |", *rows])]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
