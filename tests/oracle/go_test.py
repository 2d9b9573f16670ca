"""Compares vartap with gdb on Go's library: the variables at the first hit of sampled statements.

SITES=3000 makes a longer run. The compiler is the `go` on the PATH."""
import json
import os
import random
import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "lib"))
from check import ROOT, VARTAP, check_live, output, run  # noqa: E402

PACKAGES = r"(main|strings|strconv|internal/strconv|sort|regexp|regexp/syntax|encoding/base64)\."
LEAST_SHARE = 0.97


def statements():
    functions = [range(int(start, 16), int(start, 16) + int(size, 16)) for start, size in
                 re.findall(rf"^(\w+) (\w+) T {PACKAGES.replace('(', '(?:')}",
                            output("nm", "-S", "program"), re.M)]
    table = output("readelf", "-W", "--debug-dump=decodedline", "program")
    starts = {int(address, 16) for address in re.findall(r"\.go +\d+ +0x(\w+) .* x$", table, re.M)}
    return [address for function in functions for address in function if address in starts]


def by_gdb(addresses):
    Path("addresses").write_text(json.dumps(addresses))
    done = run("gdb", "-nx", "-batch", "-iex", "set auto-load off", "-x",
               Path(__file__).with_name("go_gdb.py"), "program")
    assert Path("answer").exists(), done.stderr
    return {int(at): found for at, found in json.loads(Path("answer").read_text()).items()}


def by_vartap(addresses):
    specs = [f"at{address}={address:#x} $vars" for address in addresses]
    while (done := run(VARTAP, "trace", "--json", "-o", "hits", "-m", "16M", *specs, "--",
                       "./program", status=None)).returncode:
        function, offset = re.search(r"cannot probe (\S+)\+(\d+)", done.stderr).groups()
        start = re.search(rf"^(\w+) T {re.escape(function)}$", output("nm", "program"), re.M)[1]
        specs.remove(next(s for s in specs if s.startswith(f"at{int(start, 16) + int(offset)}=")))
    first = {}
    for hit in map(json.loads, Path("hits").read_text().splitlines()):
        first.setdefault(int(hit["event"][2:]), hit["values"])
    return first


def agrees_with_gdb(*flags):
    run("go", "build", "-o", "program", *flags, ROOT / "fixtures/values/library.go",
        env={**os.environ, "GOCACHE": str(ROOT / "build/fixtures/go"), "CGO_ENABLED": "0"})
    everywhere = statements()
    count = min(int(os.environ.get("SITES", 400)), len(everywhere))
    theirs = by_gdb(random.Random(1).sample(everywhere, count))
    # A slot that has not been stored to may hold an address, which differs in a second run.
    again, ours = by_gdb(list(theirs)), by_vartap(list(theirs))
    pairs = [(hex(at), name, value, ours[at].get(name)) for at in ours
             for name, value in theirs[at].items() if again[at].get(name) == value]
    wrong = [pair for pair in pairs if pair[3] is not None and pair[3] != pair[2]]
    n_read = sum(pair[3] is not None for pair in pairs)
    print(f"{len(ours)} sites: read {n_read} of gdb's {len(pairs)} values, {len(wrong)} differ")
    assert not wrong, wrong[:20]
    assert len(pairs) > count / 10 and n_read >= LEAST_SHARE * len(pairs)


check_live(agrees_with_gdb)
