"""`shoal stat` on a domain with one of everything. Programs rely on the keys that the docs list."""

import json
import os
import pathlib
import re
import signal
import subprocess

import shoal

PAGE = pathlib.Path(__file__).parents[2] / "docs/command.md"


def stat(dom, *flags):
    return subprocess.check_output(["shoal", "stat", "-i", "0.05", *flags, dom.name], text=True)


def keys_in(tree):
    if isinstance(tree, dict):
        yield from tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from keys_in(branch)


def die(name):
    with shoal.open(name):
        os.kill(os.getpid(), signal.SIGKILL)


def test_every_figure_is_shown_under_its_documented_name(dom, start, tmp_path):
    start(die, dom.name).join()
    dom.recover()
    dom.ring("r").send_burst([1, 2, 3])
    for value in range(2):
        dom.rendezvous("mail").send("key", value)
    (queue := dom.work_queue("work", 10)).take().ack()
    dom.variable("v", 0.0, shape=4)
    dom.hash_table("t", 2).lookup(range(5))
    (graph := shoal.Graph()).add_node("f", inputs="x", outputs="y")
    dom.executor("e").create_pool("p", graph, wait_for_workers=True)
    with dom.step(7):
        pass
    dom.save(tmp_path, 7).wait()

    with dom.group("g", 0, 2), dom.registry("models").register("net", "1", abs), queue.take():
        report = json.loads(stat(dom, "--json"))
        screen, metrics = stat(dom), stat(dom, "--prometheus")

    section = PAGE.read_text().split("### Figures")[1].split("\n## ")[0]
    assert set(keys_in(report)) - set(re.findall(r"`(\w+)`", section)) == set()
    kinds = set(re.findall(r"^\| `([a-z ]+)` \|", section, re.M))
    assert {each["kind"] for each in report["objects"]} - {"snapshot"} == kinds
    for words in "recoveries 1", r"ring .* depth 3", r"table .* keys 5", r"step 7, age \d":
        assert re.search(words, screen), screen
    for series in "checkpoints_age_seconds{", "object_bytes{", "domain_recoveries_total{":
        assert f"\nshoal_{series}" in metrics
