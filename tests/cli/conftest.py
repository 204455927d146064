"""Runs the command that NEARSIDE_COMMAND names, in a folder that already holds some vectors and queries."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from samples import QUERIES, VECTORS

COMMAND = Path(os.environ["NEARSIDE_COMMAND"]).resolve()  # Before a test changes the folder.


class Command:
    def __init__(self, device):
        self.path = COMMAND
        self.device = device

    def start(self, line, env=None, **options):
        """Takes the arguments as a list, or as a text to split at its spaces."""
        arguments = line.split() if isinstance(line, str) else line
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        env = os.environ | {"NEARSIDE_DEVICE": self.device} | (env or {})
        return subprocess.Popen([self.path, *arguments], env=env, **options)

    def run(self, line, **options):
        with self.start(line, **options) as process:
            try:
                out, errors = process.communicate(timeout=120)
            finally:
                process.kill()
        return process.returncode, out, errors

    def text(self, line, **options):
        status, out, errors = self.run(line, **options)
        assert (status, errors) == (0, "")
        return out

    def json(self, line, **options):
        return json.loads(self.text(f"{line} --json", **options))

    def refusal(self, line, status=1, **options):
        """The one line of a failure, which must print no results and leave the folder as it was."""
        before = contents()
        found, out, errors = self.run(line, **options)
        assert (found, out or "") == (status, ""), errors
        assert errors.startswith("nearside: ") and errors.count("\n") == 1
        assert contents() == before
        return errors.removeprefix("nearside: ").rstrip("\n")

    def neighbours(self, line):
        self.text(f"search {line} -o found.npy --distances distances.npy")
        return np.load("found.npy"), np.load("distances.npy")


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.fixture(scope="session")
def nearside():
    return Command("cpu")


@pytest.fixture(scope="session")
def gpu_problem(nearside):
    return nearside.json("info --device auto")["devices"][1]["problem"]


@pytest.fixture(params=["cpu", "gpu:0"])
def on_device(request, gpu_problem):
    if request.param != "cpu" and gpu_problem:
        (pytest.fail if os.environ.get("NEARSIDE_REQUIRE_GPU") == "1" else pytest.skip)(gpu_problem)
    return Command(request.param)


@pytest.fixture(scope="session")
def prepared(nearside, tmp_path_factory):
    place = tmp_path_factory.mktemp("prepared")
    np.save(place / "vectors.npy", VECTORS)
    np.save(place / "queries.npy", QUERIES)
    nearside.text("build vectors.npy -o flat.index", cwd=place)
    nearside.text("build vectors.npy -o lists.index --description IVF16,Flat --set nprobe=1", cwd=place)
    return {path.name: path.read_bytes() for path in place.iterdir()}


@pytest.fixture(autouse=True)
def folder(prepared, tmp_path, monkeypatch):
    for name, data in prepared.items():
        (tmp_path / name).write_bytes(data)
    monkeypatch.chdir(tmp_path)
