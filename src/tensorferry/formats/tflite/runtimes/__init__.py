"""The runtimes that TFLite files are deployed in. Each is data: what it takes, and how a model is fitted to it."""

TITLES = {"micro": "TFLite Micro", "ethos-u": "the Ethos-U", "xnnpack": "XNNPACK", "gpu": "the GPU delegate"}
