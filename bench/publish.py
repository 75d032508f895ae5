"""Turns several runs of `./dev bench --json` into the table and the chart of docs/performance.md.

A row's figures are those of the run with the middle speedup, or the lower of two. The runs need not
have the same benchmarks.
"""

import argparse
import html
import json
import math
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

BEGIN, END = "<!-- figures: bench/publish.py writes these -->", "<!-- end of figures -->"
CHART = "speedups.svg"

# A run counts towards `near` or `far` if it had this many such pairs.
MODE_PAIRS = 10
MODES_DIFFER = 1.1

WIDTH, LEFT, RIGHT, TOP, ROW_HEIGHT = 920, 400, 800, 74, 18
COLOURS = {True: "#1f62d6", False: "#d6453d", None: "#98a2b0"}

Result = dict[str, Any]


def ratio(value: float) -> str:
    """Rounded down, so that a miss never reads as its target."""
    places = (value < 100) + (value < 10)
    return f"{math.floor(value * 10**places + 1e-9) / 10**places:.{places}f}"


def figure(value: float, unit: str) -> str:
    units = ["/s", "k/s", "M/s", "G/s"] if unit == "M/s" else ["ns", "µs", "ms", "s"]
    value *= 1000 ** units.index(unit)
    while value >= 999.5 and len(units) > 1:
        value, units = value / 1000, units[1:]
    return f"{value:.{(value < 99.95) + (value < 9.995)}f} {units[0]}"


class Row:
    """One id, case and rival, over all the runs."""

    def __init__(self, results: list[Result]) -> None:
        self.results = sorted(results, key=lambda result: result["speedup"])
        self.middle = self.results[(len(results) - 1) // 2]
        self.speedup: float = self.middle["speedup"]
        self.lowest: float = self.results[0]["speedup"]
        self.highest: float = self.results[-1]["speedup"]
        self.target: float | None = results[-1].get("target")
        self.limit: float | None = results[-1].get("limit")
        self.disturbed = any(result["disturbed"] for result in results)

    @property
    def met(self) -> bool | None:
        if self.limit:
            return bool(self.middle["shoal"] <= self.limit)
        return self.speedup >= self.target if self.target else None

    def mode(self, name: str) -> float | None:
        modes = [result[name] for result in self.results if name in result]
        speedups = [mode["speedup"] for mode in modes if mode["pairs"] >= MODE_PAIRS]
        return statistics.median_low(speedups) if speedups else None

    def modes(self) -> list[str]:
        near, far = self.mode("near"), self.mode("far")
        if near and far and max(near / far, far / near) >= MODES_DIFFER:
            return [ratio(near), ratio(far)]
        return ["", ""]

    def verdict(self) -> str:
        if self.met is None:
            return ""
        goal = f"{self.limit:g} {self.middle['unit']}" if self.limit else f"{self.target:g}"
        return f"{goal}: met" if self.met else f"**{goal}: missed**"

    def cells(self) -> list[str]:
        middle, runs = self.middle, len(self.results)
        return [
            f"`{middle['id']}`",
            middle["case"],
            f"`{middle['rival']}`",
            figure(middle["shoal"], middle["unit"]),
            figure(middle["rival_value"], middle["unit"]),
            ratio(self.speedup) + (" (busy)" if self.disturbed else ""),
            f"{ratio(self.lowest)} to {ratio(self.highest)} ({runs})" if runs > 1 else "one run",
            *self.modes(),
            self.verdict(),
        ]


def read_rows(paths: list[Path]) -> list[Row]:
    grouped: dict[tuple[str, str, str], list[Result]] = {}
    for path in paths:
        try:
            for result in json.loads(path.read_text(encoding="utf-8")):
                if result["quick"]:
                    sys.exit(f"{path} is from a run with --quick, whose figures mean little")
                key = result["id"], result["case"], result["rival"]
                grouped.setdefault(key, []).append(result)
        except (OSError, ValueError, KeyError, TypeError) as error:
            sys.exit(f"{path} cannot be read as a run of `./dev bench --json`: {error!r}")
    if not grouped:
        sys.exit("the runs have no results")
    return [Row(results) for results in grouped.values()]


def table(rows: list[Row]) -> Iterator[str]:
    verdicts = [row.met for row in rows if row.met is not None]
    yield f"Shoal meets {sum(verdicts)} of its {len(verdicts)} targets."
    if any(row.disturbed for row in rows):
        yield "A row marked busy had other work on its cores in some run, which flatters Shoal."
    yield f"\n![Each speedup beside its target]({CHART})\n"
    yield "| id | Case | Rival | Shoal | The rival | Speedup | Over the runs | Near | Far | Target |"
    yield "|---|---|---|--:|--:|--:|---|--:|--:|---|"
    for row in rows:
        yield f"| {' | '.join(row.cells())} |"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {style}>{html.escape(words)}</text>'


class Scale:
    """Logarithmic, in whole powers of two."""

    def __init__(self, rows: list[Row]) -> None:
        values = [value for row in rows for value in (row.lowest, row.highest, row.target or 1)]
        low, high = math.floor(math.log2(min(*values, 0.5))), math.ceil(math.log2(max(*values, 2)))
        self.powers = range(low, high + 1)

    def __call__(self, value: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(value) - self.powers[0]) / (len(self.powers) - 1)


def bar(row: Row, y: int, x_of: Scale) -> Iterator[str]:
    colour = COLOURS[row.met]
    yield text(140, y + 4, row.middle["case"])
    yield text(280, y + 4, row.middle["rival"])
    yield f'<path d="M{x_of(1):.1f} {y}H{x_of(row.speedup):.1f}" stroke="{colour}" stroke-width="10"/>'
    yield f'<path d="M{x_of(row.lowest):.1f} {y}H{x_of(row.highest):.1f}" stroke="#1b2430"/>'
    if row.target:
        yield f'<path d="M{x_of(row.target):.1f} {y - 8}v16" stroke="#e39312" stroke-width="3"/>'
    yield text(RIGHT + 48, y + 4, ratio(row.speedup), 'text-anchor="end"')
    if row.met is False:
        yield text(RIGHT + 56, y + 4, "missed", f'fill="{colour}" font-weight="bold"')


def legend() -> Iterator[str]:
    keys = [
        ("target met", COLOURS[True], "h14", 10),
        ("target missed", COLOURS[False], "h14", 10),
        ("no target", COLOURS[None], "h14", 10),
        ("the target", "#e39312", "m7 -8v16", 3),
        ("range over the runs", "#1b2430", "h14", 1),
    ]
    for place, (words, colour, shape, width) in enumerate(keys):
        x = 12 + 124 * place
        yield f'<path d="M{x} 42{shape}" stroke="{colour}" stroke-width="{width}"/>'
        yield text(x + 20, 46, words)


def chart(rows: list[Row]) -> Iterator[str]:
    x_of, bottom = Scale(rows), TOP + ROW_HEIGHT * len(rows)
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 26}" '
        f'viewBox="0 0 {WIDTH} {bottom + 26}" font-family="sans-serif" font-size="12" fill="#1b2430">'
    )
    yield '<rect width="100%" height="100%" fill="#fff"/>'
    title = "Shoal's speedup over each rival: to the right of 1×, Shoal is faster"
    yield text(12, 22, title, 'font-size="15" font-weight="bold"')
    yield from legend()
    every = math.ceil(len(x_of.powers) / 9)  # so that the labels stay apart
    for power in (power for power in x_of.powers if power % every == 0):
        x, colour = x_of(2**power), "#e1e6ed" if power else "#566273"
        yield f'<path d="M{x:.1f} {TOP}V{bottom}" stroke="{colour}"/>'
        for y in (TOP - 6, bottom + 16):
            label = f"{2**power}×" if power >= 0 else f"1/{2**-power}"
            yield text(x, y, label, 'text-anchor="middle" font-size="10"')
    for place, row in enumerate(rows):
        top = TOP + ROW_HEIGHT * place
        if place == 0 or row.middle["id"] != rows[place - 1].middle["id"]:
            yield f'<path d="M12 {top}H{WIDTH - 12}" stroke="#e1e6ed"/>'
            yield text(12, top + 13, row.middle["id"], 'font-weight="bold" font-size="11"')
        yield from bar(row, top + ROW_HEIGHT // 2, x_of)
    yield "</svg>\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN.json")
    parser.add_argument(
        "--page",
        type=Path,
        default=Path(__file__).parent.parent / "docs" / "performance.md",
        help="the page to rewrite between its markers; the chart goes beside it",
    )
    arguments = parser.parse_args()
    rows, page = read_rows(arguments.runs), arguments.page
    before, _, rest = page.read_text(encoding="utf-8").partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        sys.exit(f"{page} needs the line {BEGIN} and then the line {END}")
    lines = [before + BEGIN, "", *table(rows), "", END + after]
    page.with_name(CHART).write_text("\n".join(chart(rows)), encoding="utf-8")
    page.write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
