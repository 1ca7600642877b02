"""Compiles the table of aclnn APIs into headers and entry points."""

import argparse
import re
import sys
from pathlib import Path

from . import output
from .chips import read_rules
from .rows import read_table
from .text import TableError


def read_functions(header: Path) -> dict[str, int]:
    found = re.findall(r"function builtin_(\w+); +/\*(.*)\*/", header.read_text(encoding="utf-8"))
    return {name: len(arguments.split(",")) for name, arguments in found}


def generate(acl: Path) -> dict[str, str]:
    table = read_table(acl / "table")
    rules = read_rules(acl / "table/chips.rules")
    texts = output.headers(table)
    texts |= output.forwarding_headers([*texts, *map(str, acl.glob("include/aclnnop/*.h"))])
    headers = {f"include/{name}": text for name, text in texts.items()}
    if written := [name for name in headers if (acl / name).exists()]:
        raise TableError(f"{acl / written[0]} would hide the table's header of that name")
    return headers | {
        "calls.h": output.calls_header(table),
        "table.c": output.source(table, rules, read_functions(acl / "interpreter/functions.h")),
        "signatures.json": output.signatures(table, rules),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("acl", type=Path, help="the folder that has table/")
    parser.add_argument("generated", type=Path, help="the folder to fill")
    args = parser.parse_args()

    try:
        files = {args.generated / name: text for name, text in generate(args.acl).items()}
    except TableError as error:
        sys.exit(str(error))
    for path in set(args.generated.glob("include/**/*.h")) - files.keys():
        path.unlink()
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        is_current = path.exists() and path.read_text(encoding="utf-8") == text
        if not is_current or path.name == "table.c":  # which shows the build that this has run
            path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
