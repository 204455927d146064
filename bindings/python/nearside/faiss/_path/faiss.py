"""`install` puts this folder on sys.path, for the processes that multiprocessing spawns."""

import importlib

importlib.import_module("nearside.faiss").install()
