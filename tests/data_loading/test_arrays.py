import contextlib
import tracemalloc

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

from tensorferry import Quantization, TensorferryError, UsageError, Value
from tensorferry.data import open_dataset
from tensorferry.options import DataOptions

from support import assert_close, graph_of, normal

X = normal(5, 4, 6, 3)
IMAGE = (1, 4, 6, 3)


@pytest.mark.parametrize(
    "given",
    [X, X[:, None], X.astype(np.float64), X.astype(">f4"), np.asfortranarray(X), X.transpose(0, 3, 1, 2)],
    ids=["plain", "with batches", "float64", "big-endian", "fortran", "channels first"],
)
@pytest.mark.parametrize("shape", [IMAGE, ("batch", 4, 6, 3), ("batch", "h", "w", 3)])
def test_every_way_to_store_the_same_samples(tmp_path, loaded, given, shape):
    np.save(tmp_path / "a.npy", given)
    np.savez(tmp_path / "b.npz", x0=given, other=np.zeros(2))
    np.savez_compressed(tmp_path / "c.npz", x=given, y=np.arange(5))
    np.savez(tmp_path / "d.npz", given)
    (tmp_path / "folder").mkdir()
    for number, sample in enumerate(given):
        np.save(tmp_path / "folder" / f"{number}.npy", sample)
    for data in (*tmp_path.iterdir(), given, {"x0": given}, iter(given), lambda: ([sample] for sample in given)):
        assert_close([loaded(data, shape)], [X], 0)


@pytest.mark.parametrize(
    ("given", "shape", "expected"),
    [
        ((4, 6, 3), IMAGE, (1, 4, 6, 3)),
        ((5, 4, 6), (1, 4, 6, 1), (5, 4, 6, 1)),
        ((5, 4, 6), ("n", 1, 4, 6), (5, 1, 4, 6)),
        ((5, 4, 6, 1), (1, 4, 6), (5, 4, 6)),
        ((5, 4, 6), (1, 24), (5, 24)),
        ((5,), (1, 1), (5, 1)),
        ((6, 4), (3, 4), (6, 4)),
    ],
)
def test_missing_axes(loaded, given, shape, expected):
    assert_close([loaded(normal(*given), shape)], [normal(*given).reshape(expected)], 0)


@pytest.mark.parametrize(("given", "shape"), [((5, 6, 4, 3), IMAGE), ((5, 4, 3, 6), IMAGE), ((5, 4, 6, 3), (1, 72))])
def test_an_order_that_would_be_a_guess_is_refused(opened, given, shape):
    with pytest.raises(TensorferryError, match="does not fit the input 'x0'"):
        opened(normal(*given), shape)


def test_time_on_the_first_axis_is_no_batch():
    gru = graph_of(lambda b, x: b.add("GRU", [x, normal(1, 6, 5), normal(1, 6, 2)], {"hidden_size": 2})[0], ("t", 1, 5))
    assert [sample[0].shape for sample in open_dataset(normal(7, 1, 5), gru, DataOptions())] == [(7, 1, 5)]


def test_several_inputs(tmp_path, opened):
    a, b = normal(3, 2), np.arange(3)
    np.savez(tmp_path / "named.npz", **{"x1:0": b, "x0": a, "x2": 0.5})
    np.savez(tmp_path / "placed.npz", a, b, 0.5)
    for data in (tmp_path / "named.npz", tmp_path / "placed.npz", [(a[n], b[n], 0.5) for n in range(3)]):
        samples = list(opened(data, (1, 2), Value("", np.int32, (1,)), ()))
        assert_close(samples[2], [a[2:], np.int32([2]), np.float32(0.5)])
    with pytest.raises(TensorferryError, match="different numbers of samples"):
        opened({"x0": a, "x1": a[:2]}, (1, 2), (1, 2))
    with pytest.raises(TensorferryError, match="holds 'p', 'q', and the model takes 'x0'"):
        opened({"p": a, "q": a}, (1, 2))


def test_preprocessing(loaded):
    pixels = np.random.default_rng(0).integers(0, 256, X.shape, np.uint8)
    expected = (pixels[..., ::-1] - np.float32([1, 2, 3])) / np.float32(255)
    assert_close([loaded(pixels, IMAGE, bgr=True, mean=(1, 2, 3), std=255)], [expected])
    assert_close([loaded(pixels, (1, 3, 4, 6), bgr=True, mean=(1, 2, 3), std=255)], [expected.transpose(0, 3, 1, 2)])
    assert_close([loaded(np.full((2, 9, 9, 3), 7), (1, 3, 5, 6), resize="crop")], [np.full((2, 3, 5, 6), 7, "f")])
    for wrong in ({"mean": (1, 2)}, {"std": 0}, {"resize": "squash"}):
        with pytest.raises(UsageError):
            loaded(pixels, IMAGE, **wrong)


def test_integers_for_a_quantized_input(opened, loaded):
    def value():
        return Value("", shape=(1, 2), quant=Quantization(1 / 128, 128, np.uint8))

    assert loaded(np.uint8([[0, 192]]), value()).tolist() == [[-1, 0.5]]
    assert loaded(np.uint8([[0, 192]]), value(), std=256).tolist() == [[0, 0.75]]
    assert "are --mean and --std right?" in opened(np.float32([[90, 192]]), value()).notes[0]
    with pytest.raises(TensorferryError, match="no int32"):
        opened(np.float32([[0.5]]), Value("", np.int32, (1, 1)))


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e300])
def test_a_sample_that_is_not_finite_is_named(tmp_path, loaded, bad):
    x = np.zeros((300, 2))
    x[217, 1] = bad
    np.save(tmp_path / "x.npy", x)
    for data, name in ((tmp_path / "x.npy", "x.npy"), (iter(x), "the data")):
        with pytest.raises(TensorferryError, match=f"sample 217 of .*{name} holds NaN or infinity"):
            loaded(data, (1, 2))


def test_pickled_objects_and_empty_data_are_refused(tmp_path, opened):
    np.save(tmp_path / "x.npy", np.array([[1], [2, 3]], object))
    with pytest.raises(TensorferryError, match="pickled objects"):
        opened(tmp_path / "x.npy", (1, 2))
    for nothing in (np.zeros((0, 2)), []):
        with pytest.raises(TensorferryError, match="holds no samples"):
            opened(nothing, (1, 2))


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_damaged_files_give_a_message(tmp_path, loaded, rng, save):
    with (path := tmp_path / "x.npz").open("wb") as file:
        save(file, X)
    whole = path.read_bytes()
    for size in range(0, len(whole), 23):
        path.write_bytes(whole[:size])
        with pytest.raises(TensorferryError):
            loaded(path, IMAGE)
    for place in (*range(170), *range(-90, 0)):
        damaged = bytearray(whole)
        damaged[place] = rng.integers(256)
        path.write_bytes(damaged)
        with contextlib.suppress(TensorferryError):
            assert loaded(path, IMAGE).shape[1:] == IMAGE[1:]


@hypothesis.given(strategies.slices(300), strategies.integers(1, 200))
def test_slices_shards_and_batches_keep_the_order(tmp_path_factory, chosen, size):
    x, path = np.arange(300, dtype=np.float32)[:, None], tmp_path_factory.mktemp("parts")
    np.savez_compressed(path / "a.npz", x=x[:170], y=np.arange(170))
    np.savez_compressed(path / "b.npz", x=x[170:], y=np.eye(300)[170:])
    dataset = open_dataset(path, graph_of(lambda b, x: b.Neg(x), ("n", 1)), DataOptions())[chosen]
    batches = [batch for shard in dataset.shards(size) for batch in shard.batches(7)]
    assert [n for batch in batches for n in batch.inputs[0][:, 0]] == x[chosen, 0].tolist()
    assert [n for batch in batches for n in batch.labels] == list(range(300))[chosen]


@pytest.mark.parametrize("kind", ["npz", "iterator"])
def test_memory_does_not_grow_with_the_samples(tmp_path, opened, kind):
    def peak(count):
        np.savez_compressed(tmp_path / "x.npz", x=np.zeros((count, 1024), np.float32))
        data = tmp_path / "x.npz" if kind == "npz" else (np.zeros(1024) for _ in range(count))
        tracemalloc.start()
        try:
            assert sum(1 for _ in opened(data, (1, 1024))) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3000) < 1.3 * peak(300)
