"""Xiaomi MACE: the `.pb` and the `.data` that its engine loads."""

from __future__ import annotations

PROGRAM = "mace_run"
