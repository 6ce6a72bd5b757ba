"""Matrix products and look-ups."""

from __future__ import annotations

from tensorferry.errors import require
from tensorferry.formats.keras.layers.functions import LINEAR, Activation
from tensorferry.formats.keras.layers.table import as_float, reads, refuse_training
from tensorferry.ir import Builder, Value

# Keras merges low-rank adapters into the weights that it saves. Quantization shows in the layer's dtype.
_TOLD_BY_WEIGHTS = ("use_bias", "lora_rank", "lora_alpha", "quantization_config", "gptq_unpacked_column_size")


@reads("Dense", inert=["units", "input_dim", *_TOLD_BY_WEIGHTS])
def dense(b: Builder, x: Value, *, weights: list[Value], activation: Activation = LINEAR) -> Value:
    kernel, *bias = weights
    return activation(b, b.Dense(as_float(b, x), b.transpose(kernel, (1, 0)), *bias))


@reads("Embedding", inert=["input_dim", "output_dim", "input_length", "mask_zero", *_TOLD_BY_WEIGHTS])
def embedding(b: Builder, x: Value, *, weights: list[Value], sparse: bool = False) -> Value:
    require(not sparse, "a sparse result is not supported")
    return b.Gather(weights[0], x if x.dtype in ("int32", "int64") else b.cast(x, "int32"))


@reads("EinsumDense", inert=["output_shape", "bias_axes", *_TOLD_BY_WEIGHTS])
def einsum_dense(
    b: Builder, x: Value, *, weights: list[Value], equation: str, activation: Activation = LINEAR
) -> Value:
    y = b.Einsum(as_float(b, x), weights[0], equation=equation.replace(" ", ""))
    return activation(b, b.Add(y, weights[1]) if weights[1:] else y)


@reads("LayerScale", inert=["init_values", "projection_dim"])
def layer_scale(b: Builder, x: Value, *, weights: list[Value]) -> Value:
    """This and the next two come with `keras.applications`."""
    (gamma,) = weights
    return b.Mul(x, gamma)


@reads("StochasticDepth", inert=["drop_path_rate"])
def stochastic_depth(b: Builder, x: Value, *, training: bool = False) -> Value:
    refuse_training(training)
    return x


@reads("CustomScaleLayer")
def scaled_residual(b: Builder, x: Value, branch: Value, *, scale: float) -> Value:
    return b.Add(x, b.Mul(branch, scale))
