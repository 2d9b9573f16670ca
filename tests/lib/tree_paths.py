"""Checks the sums in the JSON of `latency --tree`, and prints "PATH CALLS" for each line.

A path starts with "all" in the merged tree, and otherwise with the root's first value.
"""
import json
import sys
from typing import Any


def show(node: dict[str, Any], path: str) -> None:
    below = sum(callee["duration_ns"] for callee in node["callees"])
    assert node["self_ns"] + below == node["duration_ns"], node
    assert 0 <= node["self_ns"] <= node["duration_ns"], node
    assert node["probe_ns"] <= node["duration_ns"], node
    calls = node.get("outermost_calls", node.get("calls", 1))
    print(path, calls, f"{node['duration_ns'] // 10**6}ms")
    for name in node.get("removed", []):
        print(f"{path} lost {name}")
    for callee in node["callees"]:
        name = "*" * callee.get("by_pointer", False) + str(callee["func"])
        value = "".join(f"({v})" for v in list(callee["values"].values())[:1])
        show(callee, f"{path};{name}{value}")


for line in sys.stdin:
    root = json.loads(line)
    if "callees" in root:
        show(root, str(next(iter(root["values"].values()), "call")) if "values" in root else "all")
