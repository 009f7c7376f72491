#!/usr/bin/env python3
"""Writes the tables of fields in docs/requests.md, from those in the executable.

scripts/request_reference.py build/tutti [--check]
"""

import argparse
import itertools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

PAGE = Path(__file__).resolve().parent.parent / "docs/requests.md"
BEGIN = "<!-- Written by scripts/request_reference.py, down to the next such line. -->\n"
END = "<!-- The end of what scripts/request_reference.py writes. -->\n"


def row(field: dict[str, Any]) -> str:
    flag = f" (`--{field['flag']}`)" if field["flag"] else ""
    name = field["path"].partition(".")[2]
    return (
        f"| `{name}`{flag} | {field['values']} | `{field['example']}` | {field['description']} |\n"
    )


def tables(fields: list[dict[str, Any]]) -> str:
    return "".join(
        f"\n### {section}\n\n| Field | Takes | Example | Meaning |\n|---|---|---|---|\n"
        + "".join(map(row, rows))
        for section, rows in itertools.groupby(fields, lambda f: f["path"].partition(".")[0])
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tutti", help="the executable")
    parser.add_argument("--check", action="store_true", help="only say whether it is current")
    options = parser.parse_args()
    fields = json.loads(subprocess.check_output([options.tutti, "fields", "--json"]))
    page = PAGE.read_text()
    current = page[: page.index(BEGIN)] + BEGIN + tables(fields) + "\n" + page[page.index(END) :]
    if not options.check:
        PAGE.write_text(current)
    elif current != page:
        print(f"{PAGE} is out of date; run {sys.argv[0]} {options.tutti}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
