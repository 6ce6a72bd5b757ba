"""Whole random models, saved and run by several releases of Keras."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.keras_models import assert_converts

TESTS = Path(__file__).parent.parent
EARLIER = sorted(Path(sys.prefix).glob("keras-releases/*"))
"""`make test` unpacks them there, if the judges are installed."""
RELEASES = {"2": ("tf_keras", TESTS), "3": ("keras", TESTS), **{path.name: ("keras", path) for path in EARLIER}}
COUNT = 8


def test_earlier_releases_are_installed():
    if not EARLIER:
        pytest.skip("EXTRAS=test,judges make test installs them")
    assert all((path / "keras").is_dir() for path in EARLIER)


@pytest.mark.parametrize(("place", "release"), list(enumerate(RELEASES)))
def test_random_models(tmp_path, place, release):
    package, folder = RELEASES[release]
    pytest.importorskip("tensorflow")
    command = [sys.executable, "-m", "support.random_keras", package, tmp_path, str(place * COUNT), str(COUNT)]
    subprocess.run(command, cwd=TESTS, env={**os.environ, "PYTHONPATH": str(folder)}, check=True)
    models = sorted(tmp_path.glob("*/model.*"))
    assert len(models) > COUNT / 2
    for path in models:
        case = np.load(path.with_name("case.npz"))
        inputs, outputs = ([case[key] for key in case if key.startswith(side)] for side in ("in", "out"))
        assert_converts(path, inputs, outputs, tolerance=1e-3)
