"""Runs a program whose `import faiss` gives nearside.faiss."""

import os
import runpy
import sys

from ._install import install

_USAGE = "usage: python -m nearside.faiss (PROGRAM.py | -m MODULE) [ARGUMENT...]"


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(f"{_USAGE}\n{__doc__} NEARSIDE_DEVICE may be cpu, gpu, gpu:N or auto.")
    elif arguments[:1] == ["-m"] and len(arguments) > 1:
        sys.argv = arguments[1:]
        install()
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif arguments and os.path.exists(arguments[0]):
        sys.argv = arguments
        if not sys.flags.safe_path:  # As Python does for a script.
            sys.path[0] = os.path.dirname(os.path.realpath(arguments[0]))
        install()
        runpy.run_path(arguments[0], run_name="__main__")
    else:
        if arguments and not arguments[0].startswith("-"):
            print(f"there is no file {arguments[0]!r}", file=sys.stderr)
        print(_USAGE, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main(sys.argv[1:])
