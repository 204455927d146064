"""Making `import faiss` give this module, only when asked."""

import importlib
import sys
from pathlib import Path

# Programs, and the pickles that Faiss writes, name its inner modules.
_ALIASES = ("swigfaiss", "swigfaiss_avx2", "swigfaiss_avx512", "swigfaiss_avx512_spr", "swigfaiss_sve", "loader")


def install() -> None:
    """From now on `import faiss` gives nearside.faiss, in this process and in those that multiprocessing starts.

    It changes no file and no environment variable. It fails if Faiss itself has been imported already.
    """
    module = importlib.import_module("nearside.faiss")
    present = sys.modules.get("faiss")
    folder = Path(__file__).with_name("_path")
    if present not in (None, module) and getattr(present, "__file__", None) != str(folder / "faiss.py"):
        raise ImportError("Faiss itself has been imported already; call nearside.faiss.install() before that")
    sys.modules["faiss"] = module
    for alias in _ALIASES:
        sys.modules[f"faiss.{alias}"] = module
        setattr(module, alias, module)
    # A spawned process gets sys.path, but not sys.modules.
    if str(folder) not in sys.path:
        sys.path.insert(min(1, len(sys.path)), str(folder))
