#!/usr/bin/env python3
"""usage: layers.py ROOT FILE...

Checks that the files' includes point only down the layers of docs/architecture.md.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. A part is a folder, or a file without its suffix, and then the public headers
# that it implements. It may include itself and the layers below, but no other part of its layer.
LAYERS = [
    {"shm/base": "core"},
    {"shm": "domain numa"},
    {"alloc": "tensor"},
    {"ipc/description": "observe"},
    {"ipc/object": ""},
    {"ipc/ring": "ring", "ipc/step": "step", "ipc/numeric": ""},
    {
        "ipc/workqueue": "workqueue",
        "ipc/collective": "collective",
        "ipc/store": "store table initializer optimizer scope",
    },
    {"ipc/rendezvous": "rendezvous", "ipc/checkpoint": "checkpoint save"},
    {"ipc/poll": "poll"},
    {"ipc/executor": "executor graph"},
    {"ipc/registry": "registry"},
    {"ipc/kinds": "shoal", "ipc/observe": ""},
]
# These may include their own files and the public headers.
CLIENTS = ("cli", "python", "examples")
EXEMPT = ("tests", "bench")

HEIGHT = {part: height for height, layer in enumerate(LAYERS) for part in layer}
PART = {part: part for part in (*HEIGHT, *CLIENTS)} | {
    f"include/shoal/{header}": part
    for layer in LAYERS
    for part, headers in layer.items()
    for header in headers.split()
}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')


def part_of(path: Path) -> str | None:
    names = (str(name) for name in (path.with_suffix(""), *path.parents))
    return next((PART[name] for name in names if name in PART), None)


def resolve(root: Path, source: Path, name: str) -> Path | None:
    """The project's file that an include names, if any."""
    paths = (
        Path(os.path.normpath(Path(folder, name))) for folder in (source.parent, "", "include")
    )
    return next((path for path in paths if (root / path).is_file()), None)


def objection(source: Path, header: Path) -> str | None:
    user, used = part_of(source), part_of(header)
    public = header.parts[0] == "include"
    if user in CLIENTS or source.parts[0] == "include":
        if not public and (user not in CLIENTS or used != user):
            return "which is not public"
    if user in CLIENTS or user == used:
        return None
    if user in HEIGHT and used in HEIGHT and HEIGHT[used] < HEIGHT[user]:
        return None
    return f"which is not below {user}"


def check(root: Path, source: Path) -> Iterator[str]:
    if part_of(source) is None:
        yield f"{source}: is in no layer; add it to tools/layers.py"
        return
    for number, line in enumerate((root / source).read_text().splitlines(), 1):
        match = INCLUDE.match(line)
        header = match and resolve(root, source, match[1])
        if header and (reason := objection(source, header)):
            yield f"{source}:{number}: includes {header}, {reason}"


def main() -> int:
    root, *files = (Path(argument).resolve() for argument in sys.argv[1:])
    sources = [file.relative_to(root) for file in files if file.is_relative_to(root)]
    findings = [
        finding
        for source in sources
        if source.parts[0] not in EXEMPT
        for finding in check(root, source)
    ]
    for finding in findings:
        print(finding)
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
