"""The commands beside `convert`, as Python functions. Each gives a result that has `to_json()` and `str()`."""
