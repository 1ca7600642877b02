"""python -m dougong: runs a program with Dougong in ONNX Runtime's place, or generates text."""

import os
import shutil
import sys
from typing import NoReturn

from . import _generate_command, _path

_USAGE = """usage: python -m dougong SCRIPT [ARG]...      with Dougong in ONNX Runtime's place
       python -m dougong COMMAND [ARG]...     the same, for a command that pip has installed
       python -m dougong -m MODULE [ARG]...
       python -m dougong -c CODE [ARG]...
       python -m dougong generate MODEL [FLAG]..."""


def _refuse(message: str) -> NoReturn:
    print(f"dougong: error: {message}\n{_USAGE}", file=sys.stderr)
    sys.exit(2)


def _is_script(path: str) -> bool:
    """A folder of models often has the name of the command that reads it."""
    return os.path.exists(os.path.join(path, "__main__.py") if os.path.isdir(path) else path)


def _command_line(words: list[str]) -> list[str]:
    if words[0].startswith("-") or _is_script(words[0]):
        # sys.orig_argv has the interpreter's own flags, before "-m dougong".
        before = sys.orig_argv[1 : -len(words)]
        flags = before[:-2] if before[-2:-1] == ["-m"] else []
        return [sys.executable, *flags, *words]
    folders = [os.path.dirname(sys.executable), *os.get_exec_path()]
    if command := shutil.which(words[0], path=os.pathsep.join(folders)):
        return [command, *words[1:]]
    _refuse(f'"{words[0]}" is neither a file nor a command')


def main(words: list[str]) -> int:
    if not words:
        _refuse("there is nothing to run")
    if words[0] in ("-h", "--help"):
        print(_USAGE)
        return 0
    if words[0] == "generate":
        return _generate_command.main(words[1:])
    if sys.flags.ignore_environment:
        _refuse("Python's -E and -I would leave ONNX Runtime in place; call dougong.stand_in()")

    # A fresh interpreter runs the program exactly as usual, and its subprocesses inherit the path.
    folders = filter(None, [_path.FOLDER, os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join(folders)
    command = _command_line(words)
    os.execv(command[0], command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
