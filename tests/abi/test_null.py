"""usage: test_null.py LIBRARY

Calls every public function with nothing but zeros. None may crash, and a call that needs a pointer
must say that an argument is bad.
"""

import ctypes
import re
import sys
from pathlib import Path

INVALID = -20
NEED_NO_POINTER = {
    "shoal_numa_node_count",
    "shoal_numa_current_node",
    "shoal_numa_pin_node",
    "shoal_numa_pin_cpu",
    "shoal_tensor_release",
}

library = ctypes.CDLL(sys.argv[1])
headers = "".join(map(Path.read_text, Path(__file__).parents[2].glob("include/shoal/*.h")))
calls = re.findall(r"^SHOAL_API ([^(]*?) ?\b(shoal_\w+)\(", headers, re.M)
assert len(calls) == len(re.findall("^SHOAL_API ", headers, re.M)) > 0

for result, name in calls:
    print(name, flush=True)
    status = library[name](*[ctypes.c_long(0)] * 12)
    assert result != "int" or name in NEED_NO_POINTER or status == INVALID, status
