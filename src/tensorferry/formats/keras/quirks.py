"""What has changed within Keras 3. A model was trained with the behaviour of the version that saved it."""

from __future__ import annotations

import enum


class Quirk(enum.Enum):
    """Each is the first version that behaves so, and a description."""

    MERGES_KEEP_ANY_STEP = (3, 4), "a layer that takes a list passes masks on, and keeps a step that any input keeps"
    UNIT_LENGTH_HAS_LOW_FLOOR = (3, 6), "UnitNormalization divides by at least 1e-12, not 1e-6"
    RESIZING_KEEPS_INTEGERS = (3, 6), "resizing rounds an image of integers back to their type"
    ATTENTION_ERASES_MASKS = (3, 8), "MultiHeadAttention takes the masks off its inputs, for every later reader"
    MASKED_SOFTMAX_IS_ZERO = (3, 10), "a row that is all masked gives zeros, not equal shares"
    SOFTMAX_ROUNDS_MASKS = (3, 13), "Softmax keeps what has a mask above 0.5"
    MASKED_ATTENTION_IS_ZERO = (3, 16), "the same in Attention and AdditiveAttention"
    SEQUENCES_END_MASKS = (3, 16), "recurrent layers and TimeDistributed pass no mask on"
    SAVED_TRAINING_FLAG_HOLDS = (3, 16), "`predict` no longer overrides training=True, which some layers saved unasked"
