"""Options, the choice of a device, info, and what appears on a terminal."""

import ctypes
import json
import os
import pty
from pathlib import Path

import pytest

NO_GPU = {"CUDA_VISIBLE_DEVICES": "-1"}


def driver_loads():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def test_info_checks_a_device(on_device):
    report = on_device.json("info")
    assert on_device.text("--version") == f"nearside {report['version']}\n"
    assert Path(report["library"]).name == f"libnearside.so.{report['version']}"
    (device,) = report["devices"]
    assert (device["device"], device["usable"], device["problem"]) == (on_device.device, True, None)


def test_info_says_why_a_gpu_is_not_usable_and_fails_only_if_it_was_asked_for(nearside):
    hiding = '-1"\\\x1b'
    env = {"CUDA_VISIBLE_DEVICES": hiding}
    cpu, gpu = nearside.json("info --device auto", env=env)["devices"]
    assert cpu["usable"] and not gpu["usable"]
    assert gpu["problem"].endswith(f'CUDA_VISIBLE_DEVICES is "{hiding}"')
    assert ("driver does not load" not in gpu["problem"]) == driver_loads()
    status, out, errors = nearside.run("info --device gpu --json", env=env)
    assert (status, json.loads(out)["devices"]) == (1, [gpu])
    assert errors.startswith("nearside: gpu:0 is not usable: ")


def test_only_auto_falls_back_to_the_cpu(nearside):
    assert nearside.json("build vectors.npy -o x", env=NO_GPU | {"NEARSIDE_DEVICE": ""})["device"] == "cpu"
    cause = nearside.json("info --device auto", env=NO_GPU)["devices"][1]["problem"].split("; ")[0]
    for line in ["build vectors.npy -o x", "search flat.index queries.npy"]:
        assert cause in nearside.refusal(f"{line} --device gpu", env=NO_GPU)
        assert cause in nearside.refusal(line, env=NO_GPU | {"NEARSIDE_DEVICE": "gpu"})


def test_the_option_overrules_the_variable(nearside):
    env = {"NEARSIDE_DEVICE": "cuda"}
    assert nearside.json("build vectors.npy -o x --device cpu", env=env)["device"] == "cpu"
    assert nearside.refusal("info", status=2, env=env).startswith('NEARSIDE_DEVICE: found "cuda"; expected auto, cpu')


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "One of info, build, search, documents, knn, tune and bench is required"),
        ("serch", "serch"),
        ("build vectors.npy", "--output is required"),
        ("search flat.index queries.npy vectors.npy", "vectors.npy"),
        ("build vectors.npy -o x --metric dot", 'found "dot"; expected l2, ip or cosine'),
        ("info --device gpu:-1", 'found "gpu:-1"; expected auto, cpu, gpu or gpu:N'),
        ("search flat.index", "queries is required"),
        ("search flat.index queries.npy -k 0", 'found "0"; expected a whole number from 1 to 16777216'),
        ("search flat.index queries.npy -k 1,000", 'found "1,000"'),
        ("search flat.index queries.npy -k 99999999999999999999", "expected a whole number from 1 to 16777216"),
        ("search flat.index queries.npy --distances x.npy", "requires --output"),
        ("tune lists.index queries.npy --recall 95", 'found "95"; expected a number from 0.001 to 1'),
        ("tune lists.index queries.npy --recall nan", 'found "nan"'),
        ("bench flat.index queries.npy --truth a --vectors b", "excludes"),
    ],
)
def test_a_mistake_in_the_command_line_has_status_2(nearside, line, cause):
    assert cause in nearside.refusal(line, status=2)


def test_a_number_with_a_leading_zero_is_decimal(nearside):
    assert nearside.json("search flat.index queries.npy -k 010 -o x.npy")["k"] == 10


def test_help_lists_the_options_of_a_subcommand(nearside):
    assert "--recall" in nearside.text("tune --help")


def test_a_name_cannot_drive_the_terminal(nearside):
    assert nearside.refusal(["build", "a\x1b[2J\nb", "-o", "x"]).startswith("cannot read a\\x1b[2J\\x0ab: ")


def test_progress_appears_on_a_terminal_and_is_erased(nearside):
    screen, terminal = pty.openpty()
    status, out, _ = nearside.run("build vectors.npy -o x --description IVF8,Flat --json", stderr=terminal)
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert (status, json.loads(out)["vectors"]) == (0, 1000)
    assert b"centroids" in shown and b"adding 0%" in shown and shown.endswith(b"\r\x1b[Kend")
