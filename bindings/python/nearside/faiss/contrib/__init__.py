"""Of Faiss's contrib modules there are torch_utils, and a part each of datasets and evaluation."""

import importlib.util


def __getattr__(name: str) -> object:
    # `from faiss.contrib import x` would hide the message of an AttributeError.
    if name.startswith("__") or importlib.util.find_spec(f"{__name__}.{name}") is not None:
        raise AttributeError(name)
    raise ImportError(f"nearside.faiss lacks contrib.{name}")
