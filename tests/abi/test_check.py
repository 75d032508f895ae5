"""The check refuses each kind of break, and allows each kind of addition, in a small library."""

import subprocess
import tempfile
import unittest
from pathlib import Path

import check

HEADER = """
#include <stddef.h>
typedef struct handle handle;
typedef enum kind { FIRST = 1, SECOND } kind;
typedef struct plain { int a, b; long reserved[2]; } plain;
typedef struct fixed { int x; } fixed;
typedef struct options { size_t size; kind kind; plain plain; int depth; } options;
int act(handle *handle, const options *options, fixed *fixed, int count);
"""
SOURCE = """
#include "include/shoal/small.h"
struct handle { int inside; };
int act(handle *handle, const options *options, fixed *fixed, int count) { return 0; }
int other(void) { return 0; }
"""
MAP = "V1 { global: act; other; local: *; }; V2 { global: later; } V1;"

BREAKS = [
    ("int depth;", "int height;"),
    ("int depth;", "long depth;"),
    ("int depth;", "int depth; int in_the_padding;"),
    ("int a, b;", "int b, a;"),
    ("long reserved[2];", "long reserved[3];"),
    ("int x;", "int x, y;"),
    ("FIRST = 1", "FIRST = 0"),
    (", SECOND", ""),
    ("int count", "long count"),
    ("act; other;", "act;"),
    ("V1", "V0"),
]
ADDITIONS = [
    ("int depth;", "int depth; long appended;"),
    ("long reserved[2];", "long taken; long reserved[1];"),
    ("SECOND", "SECOND, THIRD"),
    ("int inside;", "long outside;"),
    ("int other(void)", "int later(void) { return 1; } int other(void)"),
]


def record(old="", new=""):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "include/shoal").mkdir(parents=True)
        for name, text in {"include/shoal/small.h": HEADER, "a.c": SOURCE, "map": MAP}.items():
            Path(folder, name).write_text(text.replace(old, new))
        flags = "-g -shared -fPIC -Wl,--version-script=map -o small.so a.c".split()
        subprocess.run(["gcc", *flags], cwd=folder, check=True)
        return check.record(Path(folder, "small.so"))


class Changes(unittest.TestCase):
    def test_code(self):
        released = record()
        for change in BREAKS + ADDITIONS:
            with self.subTest(change):
                self.assertEqual(check.keeps(released, record(*change)), change in ADDITIONS)

    def test_constants(self):
        released = record()
        for name, value, allowed in [
            ("SHOAL_END", "-9", False),
            ("SHOAL_FOREVER", "0", False),
            ("SHOAL_MAX_PEERS", "10", False),
            ("SHOAL_MAX_PEERS", "1000000", True),
        ]:
            with self.subTest((name, value)):
                changed = released.replace(
                    f'"{name}" value="{check.constants()[name]}"', f'"{name}" value="{value}"'
                )
                self.assertNotEqual(changed, released)
                self.assertEqual(check.keeps(released, changed), allowed)


if __name__ == "__main__":
    unittest.main()
