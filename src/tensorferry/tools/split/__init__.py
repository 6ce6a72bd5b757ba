"""A model as parts that run one after another."""
