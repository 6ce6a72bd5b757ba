"""TF.js models: a Keras model or a GraphDef as JSON, with the weights in files beside it."""

from __future__ import annotations

MODEL_FILE = "model.json"
