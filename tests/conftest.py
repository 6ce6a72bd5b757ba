import collections
import os
import zlib

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import hypothesis
import numpy as np
import pytest

hypothesis.settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")


COSTLY = "c check cortex_m detectors ffmpeg front_ends quantization runtimes streams test_docs.py wasm"
"""Each case of the tests there quantizes, compiles C or starts other programs."""


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="as in CI; by default one in four costly cases")


def pytest_collection_modifyitems(config, items):
    """Every test runs, always on the same cases. Those that are chosen by name or by -k run whole."""
    if config.option.all_cases or config.option.keyword or config.args_source != config.ArgsSource.TESTPATHS:
        return
    cases = collections.defaultdict(list)
    for item in sorted(items, key=lambda item: zlib.crc32(item.nodeid.encode())):
        if {item.path.name, item.path.parent.name}.intersection(COSTLY.split()):
            cases[item.nodeid.partition("[")[0]].append(item)
    left_out = {item for group in cases.values() for place, item in enumerate(group) if place % 4}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips_in_ci((yield))


def _no_skips_in_ci(report):
    """Only instructions that the machine lacks are a reason there, since they cannot be installed."""
    if report.skipped and os.environ.get("TENSORFERRY_NO_SKIPS") and "this processor" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"skipped, which CI does not allow: {report.longrepr}"
    return report
