"""A real scheduler and two worker processes on this machine."""

import numpy as np
import pytest

import tensorferry
from tensorferry.data import open_dataset
from tensorferry.data.cluster import local_cluster
from tensorferry.data.workers import open_workers
from tensorferry.options import DataOptions

from support import command, graph_of
from support.analysis import Sums

pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def address():
    with local_cluster(2) as cluster:
        assert cluster.scheduler_address.startswith("tcp://127.0.0.1:")
        yield cluster.scheduler_address


def test_evaluate_and_run_equal_one_process(tmp_path, address, net, int8, labelled):
    tensorferry.split(net, tmp_path / "parts", at="r2")
    arguments = ["evaluate", net, int8, tmp_path / "parts", "--data", labelled, "--json"]
    assert command(*arguments, "--cluster", address).json == command(*arguments).json
    tensorferry.run(tmp_path / "parts", labelled, tmp_path / "here.npz")
    tensorferry.run(tmp_path / "parts", labelled, tmp_path / "there.npz", cluster=address)
    assert (tmp_path / "here.npz").read_bytes() == (tmp_path / "there.npz").read_bytes()


def test_calibration_equals_one_process(tmp_path, address, net, labelled):
    options = {"quantize": "int8", "calibration": labelled, "verify": False}
    tensorferry.convert(net, tmp_path / "here.tflite", **options)
    tensorferry.convert(net, tmp_path / "there.tflite", cluster=address, **options)
    assert (tmp_path / "here.tflite").read_bytes() == (tmp_path / "there.tflite").read_bytes()


def test_samples_in_memory_travel_with_their_tasks(address, net, images):
    found = tensorferry.run(net, iter(images), cluster=address).arrays["scores"]
    assert np.array_equal(found, tensorferry.run(net, images).arrays["scores"])


def test_a_workers_error_reaches_the_user(tmp_path, address, net, images):
    np.save(tmp_path / "x.npy", np.concatenate([images, images[:1] * np.nan]))
    finished = command("run", net, "--data", tmp_path / "x.npy", "--cluster", address)
    assert (finished.status, "sample 150 of" in finished.err) == (1, True)


def test_a_worker_that_is_killed_midway_changes_nothing(tmp_path, address, net, labelled):
    def chain(b, x):
        for _ in range(2000):
            x = b.Neg(x)
        return x

    dataset, deep = open_dataset(labelled, tensorferry.load(net), DataOptions()), graph_of(chain, (1,))
    with open_workers() as workers:
        expected = list(workers.map(Sums(cargo=deep), dataset, size=5))
    with open_workers(address) as workers:
        assert list(workers.map(Sums(tmp_path / "killed", 70, deep), dataset, size=5)) == expected
    assert (tmp_path / "killed").exists() and len(expected) == 30


def test_a_malformed_address_is_refused(net, labelled):
    finished = command("evaluate", net, "--data", labelled, "--cluster", "nonsense://127.0.0.1")
    assert (finished.status, "cannot use the cluster" in finished.err) == (1, True)
