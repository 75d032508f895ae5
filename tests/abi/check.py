#!/usr/bin/env python3
"""usage: check.py LIBRARY [--record]

Has abidiff compare the library with each release's record, and fails on any change but an
addition or a higher limit. --record prints the record for a new release, to be saved here as
VERSION.abi. A record is never rewritten.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import xml.etree.ElementTree as ElementTree
from pathlib import Path

HERE = Path(__file__).parent
ABIDW = """abidw --exported-interfaces-only --drop-undefined-syms --type-id-style hash
    --no-corpus-path --no-comp-dir-path --no-show-locs --short-locs --no-architecture
    --no-elf-needed --no-parameter-names""".split()


CC = [*shlex.split(os.environ.get("CC", "cc")), f"-I{HERE}/../../include", "-xc", "-"]
HEADER = "#include <shoal/shoal.h>\n"


def output(*command, text=None):
    return subprocess.check_output(command, input=text, text=True)


def constants():
    """What no function's type leads to, and so abidw does not see: macros and statuses."""
    source = output(*CC, "-E", "-dD", text=HEADER)
    found = dict(re.findall(r"^#define (SHOAL_(?!VERSION_|API)\w+) +(\S.*)", source, re.M))
    return found | dict(re.findall(r"^ +(SHOAL_\w+) = (-?\d+),", source, re.M))


def record(library):
    corpus = output(*ABIDW, "--suppressions", HERE / "private.ini", library)
    root = ElementTree.fromstring(corpus)
    for name, value in constants().items():
        ElementTree.SubElement(root, "constant", name=name, value=value)
    ElementTree.indent(root, "")
    return ElementTree.tostring(root, "unicode") + "\n"


def take_constants(root):
    found = root.findall("constant")
    for each in found:
        root.remove(each)
    return {each.get("name"): each.get("value") for each in found}


def keeps_constants(old, new):
    source = HEADER
    for name, value in take_constants(old).items():
        if name.startswith("SHOAL_MAX_") and name in new:
            source += f'_Static_assert(({new[name]}) >= ({value}), "{name} has fallen");\n'
        elif new.get(name) != value:
            source += f"#error {name} is no longer {value}\n"
    return subprocess.run([*CC, "-fsyntax-only"], input=source, text=True).returncode == 0


def members(struct):
    """Each field's name, its offset in bits, and its element."""
    return [
        (each[0].get("name"), int(each.get("layout-offset-in-bits")), each)
        for each in struct.findall("data-member")
    ]


def structs(root):
    return [each for each in root.iter("class-decl") if each.get("size-in-bits")]


def drop_additions(old, new):
    """Removes what a release may add: enumerators, and fields in the room that was left for them."""
    values = {each.get("name") for each in old.iter("enumerator")}
    for enum in new.iter("enum-decl"):
        for each in enum.findall("enumerator"):
            if each.get("name") not in values:
                enum.remove(each)

    room = {}  # by struct: the offset from which new fields may lie, and its size if it may grow
    for struct in structs(old):
        fields, bits = members(struct), struct.get("size-in-bits")
        if fields[-1][0] == "reserved":
            room[struct.get("name")] = fields[-1][1], None
            struct.remove(fields[-1][2])
        elif fields[0][0] == "size":
            room[struct.get("name")] = int(bits), bits
    for struct in structs(new):
        if struct.get("name") in room:
            start, bits = room[struct.get("name")]
            for _, offset, element in members(struct):
                if offset >= start:
                    struct.remove(element)
            if bits:
                struct.set("size-in-bits", bits)


def keeps(released, current):
    old, new = ElementTree.fromstring(released), ElementTree.fromstring(current)
    if not structs(new):
        sys.exit("the library has no debug information")
    if not keeps_constants(old, take_constants(new)):
        return False
    drop_additions(old, new)
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "old.abi"), Path(folder, "new.abi")
        for root, path in zip((old, new), paths, strict=True):
            ElementTree.ElementTree(root).write(path)
        # A renamed field is harmless to a binary, but not to its source.
        return subprocess.run(["abidiff", "--harmless", "--no-added-syms", *paths]).returncode == 0


def main():
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["--record"]):
        sys.exit(__doc__)
    current = record(sys.argv[1])
    if sys.argv[2:]:
        print(current, end="")
        return
    for released in sorted(HERE.glob("*.abi")) or sys.exit("there is no record"):
        if not keeps(released.read_text(), current):
            sys.exit(f"this would break programs that were written for {released.stem}")


if __name__ == "__main__":
    main()
