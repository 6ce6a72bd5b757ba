"""TensorFlow's GraphDef, checkpoints and SavedModel. TensorFlow itself is imported only to verify with, on request."""

from __future__ import annotations

import re

PRODUCER = "tensorferry"


def legal_node_name(name: str) -> str:
    legal = re.sub(r"[^A-Za-z0-9_./-]", "_", name.removesuffix(":0"))
    return legal if re.match(r"[A-Za-z0-9.]", legal) else f"n{legal}"
