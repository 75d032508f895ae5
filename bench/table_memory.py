"""What a table takes beyond its rows while it grows, and what a lookup costs at that size."""

import argparse
import statistics
import time
from typing import Any

import numpy as np

import shoal

DIM, BATCH, LOOKUPS = 16, 4096, 501
ROW_BYTES = 4 * DIM


def scattered(numbers: Any) -> Any:
    """Distinct numbers give distinct keys, from all over the range."""
    return (numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)


def measure(keys: int) -> str:
    rows = np.empty((BATCH, DIM), np.float32)
    with shoal.open() as domain:
        empty = domain.stats().resident_bytes
        table = domain.hash_table("rows", DIM)
        overheads = []
        for first in range(0, keys, BATCH):
            end = min(first + BATCH, keys)
            table.lookup(scattered(np.arange(first, end)), out=rows[: end - first])
            if 2 * end >= keys:
                overheads.append((domain.stats().resident_bytes - empty) / end - ROW_BYTES)
        if len(table) != keys:
            raise AssertionError(f"the table has {len(table)} keys, not {keys}")

        times = []
        for numbers in np.random.default_rng(1).integers(keys, size=(LOOKUPS, BATCH)):
            batch = scattered(numbers)
            began = time.perf_counter_ns()
            table.lookup(batch, read_only=True, out=rows)
            times.append((time.perf_counter_ns() - began) / BATCH)
    return (
        f"{keys} keys: {overheads[-1]:.1f} bytes a key, {max(overheads):.1f} at worst; "
        f"{statistics.median(times):.0f} ns a lookup"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="+", type=int, help="millions of keys")
    for millions in parser.parse_args().millions:
        if millions < 1:
            parser.error("a table needs at least a million keys")
        print(measure(millions * 1_000_000))


if __name__ == "__main__":
    main()
