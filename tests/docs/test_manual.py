"""Runs the manual's examples against the Nearside that is installed in NEARSIDE_PREFIX, and follows its links."""

import contextlib
import importlib.util
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from pages import PAGES, ROOT, anchors_of, examples_of, prose_of

import nearside

PREFIX = Path(os.environ["NEARSIDE_PREFIX"]).resolve()
SERVICE_ADDRESS = "127.0.0.1:8080"
COMPILE_C = "cc -std=c99 -Wall -Wextra -Werror example.c -o example $(pkg-config --cflags --libs nearside)"
TYPE_CHECK = f"python3 -m mypy --cache-dir '{ROOT}/build/docs/mypy' --ignore-missing-imports example.py"

# Keeps Open MPI on this machine, and lets it run in a container with few cores.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}
ENVIRONMENT = {
    **os.environ,
    **MPI_SETTINGS,
    "CLONE": str(ROOT),
    "PREFIX": str(PREFIX),
    "PATH": os.pathsep.join([str(PREFIX / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]),
    "PKG_CONFIG_PATH": str(PREFIX / "lib/pkgconfig"),
    "CMAKE_PREFIX_PATH": str(PREFIX),
    "LD_LIBRARY_PATH": os.pathsep.join([str(PREFIX / "lib"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]),
    "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep)),
    "CARGO_NET_OFFLINE": "true",
    "CGO_CFLAGS": "-O0",
    "GOFLAGS": "-buildvcs=false",
    "GOPROXY": "off",
    "no_proxy": "127.0.0.1",
}


def shell(script, folder):
    """Returns the script's standard output. It fails at the first failing command, and leaves no process behind."""
    out, errors = folder.parent / "stdout", folder.parent / "stderr"
    with out.open("w") as stdout, errors.open("w") as stderr:
        command = ["bash", "-euo", "pipefail", "-c", script]
        process = subprocess.Popen(
            command, cwd=folder, env=ENVIRONMENT, stdout=stdout, stderr=stderr, start_new_session=True
        )
    try:
        status = process.wait(timeout=180)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert status == 0, f"{script}\n{out.read_text()}{errors.read_text()}"
    return out.read_text()


def with_free_port(script):
    if SERVICE_ADDRESS not in script:
        return script
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return script.replace(SERVICE_ADDRESS, f"127.0.0.1:{probe.getsockname()[1]}")


def missing_for(example):
    if "gpu" in example.tags and nearside.device_count() == 0:
        return "a GPU"
    if "torch" in example.tags and importlib.util.find_spec("torch") is None:
        return "PyTorch"
    return None


@pytest.mark.parametrize("example", [example for page in PAGES for example in examples_of(page)], ids=str)
def test_example(example, tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    files = dict(example.files)
    if example.language == "sh":
        files["example.sh"] = with_free_port(example.code)
        check, run = "bash -n example.sh", "source example.sh"
    elif example.language == "python":
        files["example.py"] = example.code
        check, run = TYPE_CHECK, "python3 -B example.py"
    elif example.language == "c":
        files["example.c"] = example.code
        check, run = COMPILE_C, f"{COMPILE_C}\n./example"
    else:
        pytest.fail(f"{example}: a {example.language} program needs a shell block after it that runs it")
    for name, code in files.items():
        (folder / name).write_text(code)

    if "manual" in example.tags:
        shell(check, folder)
        pytest.skip(f"{example} builds, installs or benchmarks, so only its syntax was checked")
    if missing := missing_for(example):
        shell(check, folder)
        stop = pytest.fail if os.environ.get("NEARSIDE_REQUIRE_GPU") == "1" else pytest.skip
        stop(f"{example} needs {missing}, so it was checked but not run")
    output = shell(run, folder)
    if example.output is not None:
        assert output == example.output


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "architecture.md"], ids=lambda page: page.name)
def test_page_has_an_example_that_runs(page):
    assert any("manual" not in example.tags for example in examples_of(page))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link
