"""Branches, loops, functions and what training leaves behind, in both of TensorFlow's forms."""

import numpy as np
import pytest

import tensorferry
from tensorferry import TensorferryError, UnsupportedError
from tensorferry.ir import limits

from support import normal, ops
from support.tensorflow_models import check, save_graph, tensorflow

tf = tensorflow()
v1 = tf.compat.v1
X, W = normal(2, 5, 3), normal(3, 3)


@pytest.fixture(params=["frames", "functions"], autouse=True)
def form(request):
    (v1.disable_control_flow_v2 if request.param == "frames" else v1.enable_control_flow_v2)()
    yield request.param
    v1.enable_control_flow_v2()


def load(folder, function, *inputs, shapes=None, **options):
    save_graph(folder / "model.pb", function, inputs, shapes)
    return tensorferry.load(folder / "model.pb", **options)


def test_a_branch_that_is_not_taken_may_hold_anything(tmp_path):
    def model(x):
        training = v1.placeholder_with_default(False, ())

        def otherwise():
            return tf.cond(tf.logical_not(training), lambda: tf.tanh(x), lambda: tf.ones_like(x))

        return tf.cond(training, lambda: tf.math.lgamma(x) + tf.random.gamma((), 1.0), otherwise)

    assert ops(check(tmp_path, model, X)) == ["Tanh"]


@pytest.mark.parametrize("sign", [1, -1])
def test_branches_that_the_data_chooses(tmp_path, sign):
    def model(x):
        def inner():
            return tf.cond(x[0, 0, 1] * x[0, 0, 0] > 0, lambda: x + 1, lambda: tf.constant(X * 3))

        index = tf.cast(x[0, 0, 0] > 0, tf.int32)
        cases = tf.switch_case(index, [lambda: x * 5, lambda: -x]) if v1.control_flow_v2_enabled() else x
        return tf.cond(x[0, 0, 0] > 0, inner, lambda: x * 2), cases

    check(tmp_path, model, X * sign)


def test_what_gradients_add_to_branches_and_loops(tmp_path):
    def model(x):
        y = tf.cond(x[0, 0, 0] > 0, lambda: tf.tanh(x * x) * x, lambda: x)
        y = tf.while_loop(lambda i, _: i < 2, lambda i, z: (i + 1, tf.tanh(z * x)), (0, y))[1]
        tf.gradients(y, x)
        return y

    check(tmp_path, model, X)


@pytest.mark.parametrize("sign", [1, -1])
def test_branches_of_different_shapes(tmp_path, sign):
    check(tmp_path, lambda x: tf.cond(x[0, 0, 0] > 0, lambda: x[:, 2:], lambda: x[:1]), X * sign, shapes=[(None, 5, 3)])
    with pytest.raises(UnsupportedError, match="rank"):
        load(tmp_path, lambda x: tf.cond(x[0, 0, 0] > 0, lambda: x, lambda: x[0]), X, outputs="y0")


def recurrence(x, length=None):
    """As dynamic_rnn spells it."""
    steps = tf.shape(x)[1]
    inputs = tf.TensorArray(tf.float32, steps).unstack(tf.transpose(x, (1, 0, 2)))

    def step(time, state, outputs):
        state = tf.tanh(inputs.read(time) + state @ W)
        return time + 1, state, outputs.write(time, state)

    start = (0, tf.zeros((tf.shape(x)[0], 3)), tf.TensorArray(tf.float32, steps, element_shape=x[:, 0].shape))
    time, state, outputs = tf.while_loop(
        lambda time, *_: time < (steps if length is None else length), step, start, maximum_iterations=steps
    )
    return time, state, outputs.stack()


def test_a_loop_over_tensor_arrays_keeps_the_batch_open(tmp_path):
    graph = check(tmp_path, recurrence, X, shapes=[(None, 5, 3)], targets=("onnx", "pb", "tflite"))
    assert ops(graph).count("Tanh") == 5
    assert not graph.inputs[0].is_static


@pytest.mark.parametrize("length", [2, 5])
def test_a_loop_that_the_data_ends_early(tmp_path, length):
    check(tmp_path, recurrence, X, np.int32(length))


def test_nested_loops_and_a_branch_in_them(tmp_path):
    def model(x):
        def outer(i, y):
            def inner(j, z):
                return j + 1, tf.cond(tf.equal(j % 2, 0), lambda: z * 0.5 + x, lambda: tf.sin(z))

            return i + 1, tf.while_loop(lambda j, _: j <= i, inner, (0, y))[1]

        return tf.while_loop(lambda i, _: i < 3, outer, (0, x))[1], tf.map_fn(lambda row: row @ W, x)

    check(tmp_path, model, X)


def test_the_end_of_a_loop_is_found_as_the_output(tmp_path):
    graph = load(tmp_path, lambda x: tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * x), (0, x))[1], X)
    assert [value.name for value in graph.outputs] == ["y0"]


def test_a_loop_over_an_open_size_asks_for_it(tmp_path):
    with pytest.raises(UnsupportedError, match="--inputs"):
        load(tmp_path, recurrence, X, shapes=[(2, None, 3)], outputs="y1")
    assert ops(tensorferry.load(tmp_path / "model.pb", inputs="x0=2x4x3", outputs="y1")).count("Tanh") == 4


def test_a_loop_without_a_bound_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="no fixed number of steps"):
        load(tmp_path, lambda x: tf.while_loop(lambda y: tf.norm(y) > 1, lambda y: [y / 2], [x]), X, outputs="y0")


def test_nested_loops_share_the_limit_on_steps(tmp_path, monkeypatch):
    def repeat(body, x):
        return tf.while_loop(lambda i, _: i < 8, lambda i, y: (i + 1, body(y)), (0, x))[1]

    monkeypatch.setattr(limits, "MOST_UNROLLED_STEPS", 50)
    with pytest.raises(UnsupportedError, match="over 50 steps"):
        load(tmp_path, lambda x: repeat(lambda y: repeat(tf.sin, y), x), X, outputs="y0")


def test_an_operator_in_a_loop_is_named_when_it_is_refused(tmp_path):
    with pytest.raises(TensorferryError, match=r"Lgamma '.*odd'"):
        load(tmp_path, lambda x: tf.map_fn(lambda row: tf.math.lgamma(row, "odd"), x), X, outputs="y0")


def test_dropout_that_keeps_everything_is_not_random(tmp_path):
    def model(x):
        keep = v1.placeholder_with_default(1.0, ())
        with tf.control_dependencies([tf.debugging.assert_less(x, 100.0)]):
            old = x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))
        return tf.debugging.check_numerics(old, "bad"), tf.nn.dropout(x, 1 - keep)

    assert "RandomUniformLike" not in ops(check(tmp_path, model, X, shapes=[(None, 5, 3)]))


def test_dropout_that_drops_stays_random(tmp_path):
    assert "RandomUniformLike" in ops(load(tmp_path, lambda x: tf.nn.dropout(x, 0.5), X))


def test_functions_with_several_results(tmp_path):
    @tf.function(autograph=False)
    def inner(x):
        values, indices = tf.math.top_k(x, 2)
        return indices, tf.split(values, 2, -1)[1], x

    @tf.function(autograph=False)
    def outer(x):
        return inner(x)[:2], inner(inner(-x)[2])[1]

    check(tmp_path, outer, X)
