"""Runs vartap beside perf and bpftrace, by turns, and prints medians and ratios.

Usage, as root: run.py [NAME...]. With no name it runs all but `large`, which downloads the debug
info of libjvm. Probes go only on programs that are built here, in a temporary folder.
"""
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VARTAP = shlex.quote(str(ROOT / "build/vartap"))
GROUP = f"bench_{os.getpid()}"
VALUES = "n=%di:s64 text=+0(%si):string"


class Run:
    """A shell command's time, peak resident memory and output."""

    def __init__(self, command):
        started = time.perf_counter()
        done = subprocess.run(["/usr/bin/time", "-f", "%M", "-o", "peak", "sh", "-ec", command],
                              capture_output=True, text=True, errors="replace")
        self.seconds = time.perf_counter() - started
        if done.returncode:
            sys.exit(f"failed: {command}\n{done.stderr}")
        self.megabytes = int(Path("peak").read_text()) / 1024
        self.out, self.err = done.stdout, done.stderr

    def lost(self):
        return int(re.search(r"(\d+) lost", self.err)[1])


def by_turns(rounds, *commands):
    runs = [[Run(command) for command in commands] for _ in range(rounds)]
    return list(zip(*runs))


def median(runs, measure=lambda run: run.seconds):
    return statistics.median(map(measure, runs))


def row(work, ours, theirs, peer="perf", unit="s"):
    print(f"{work}: vartap {ours:.3g} {unit}, {peer} {theirs:.3g} {unit}: {theirs / ours:.2f}x",
          flush=True)


def with_perf_probe(adding, then):
    return (f"trap 'perf probe -q -d \"{GROUP}:*\"' EXIT; "
            f"perf probe -q --max-probes 1000 {adding}; {then}")


def start():
    entry, back = "charge units", "charge%return $retval"
    ours, perf, bpftrace = by_turns(
        5,
        f"{VARTAP} trace '{entry}' '{back}' -- ./shop",
        with_perf_probe(f"-x ./shop -a '{GROUP}:{GROUP}_in={entry}' "
                        f"-a '{GROUP}:{GROUP}_out={back}'",
                        f"perf record -o perf.data -e '{GROUP}:*' ./shop; "
                        "perf script -i perf.data"),
        "bpftrace -c ./shop -e 'uprobe:./shop:charge { printf(\"%d\\n\", arg1); } "
        "uretprobe:./shop:charge { printf(\"%d\\n\", retval); }'")
    row("two probes, start to finish", median(ours), median(perf))
    row("two probes, start to finish", median(ours), median(bpftrace), "bpftrace")


def glob():
    names = [f"{GROUP}_{i}" for i in range(500)]
    Path("many.c").write_text("".join(f"void {name}(void) {{}}\n" for name in names)
                              + "int main(void) {" + "();".join(names) + "(); }\n")
    Run(f"gcc -g -o {GROUP} many.c")
    group = f"probe_{GROUP}"
    ours, perf = by_turns(
        1,
        f"{VARTAP} trace '{GROUP}_*' -- ./{GROUP}",
        f"trap 'perf probe -q -d \"{group}:*\"' EXIT; ulimit -n 8192; "
        f"perf probe -q --max-probes 1000 -x ./{GROUP} '{GROUP}_*'; "
        f"perf record -o perf.data -e '{group}:*' ./{GROUP}")
    row("500 functions by a glob", median(ours), median(perf))


def debug_file_of(binary, root):
    build_id = re.search(r"Build ID: (\w+)", Run(f"readelf -n {binary}").out)[1]
    return f"{root}/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"


def look_up(name, binary, spec, rounds, root=""):
    """perf is given each debug file itself, which is its quickest way to it."""
    packed = debug_file_of(binary, root)
    Run(f"objcopy --decompress-debug-sections {packed} plain.debug")
    for kind, debug in ("compressed", packed), ("uncompressed", "./plain.debug"):
        ours, perf = by_turns(rounds,
                              f"{VARTAP} probe -x {binary} --debug-file {debug} -D '{spec}'",
                              f"perf probe -x {debug} -D '{spec}'")
        row(f"probe -D, {name}, {kind}", median(ours), median(perf))
        row("  its peak memory", ours[0].megabytes, perf[0].megabytes, unit="MB")


def lookup():
    look_up("libc", "/usr/lib/x86_64-linux-gnu/libc.so.6", "_int_malloc bytes", 5)
    look_up("python3.11", "/usr/bin/python3.11", "PyList_Append newitem", 5)


def large():
    root = ROOT / "build/bench/jvm"
    for package in "openjdk-17-jre-headless", "openjdk-17-dbg":
        if not (root / package).exists():
            Run(f"{ROOT}/.make/unpack-debian.sh amd64 {package} {root / package}")
    binary = next((root / "openjdk-17-jre-headless").glob("usr/lib/jvm/*/lib/server/libjvm.so"))
    look_up("libjvm", binary, "JVM_Sleep millis", 1, root / "openjdk-17-dbg")


def hit():
    for function in "emulated", "stepped":
        load = f"./load {function} 1 100000"
        ours, perf = by_turns(
            3,
            f"{VARTAP} record --probe '{function} n=%di:s64' {load}",
            with_perf_probe(f"-x ./load '{GROUP}:{GROUP}={function} n=%di:s64'",
                            f"perf record -o perf.data -e {GROUP}:{GROUP} {load}"))
        row(f"a hit on a function that starts {function}",
            *(median(runs, lambda run: int(run.out) / 1000) for runs in (ours, perf)), unit="us")


def flood():
    for command in "trace -o hits.txt", "record":
        run = Run(f"{VARTAP} {command} --probe 'emulated {VALUES}' -- ./load emulated 2 1000000")
        print(f"2 million hits, {command}: {run.lost()} lost, {run.megabytes:.1f} MB", flush=True)
    ours, perf = by_turns(1, f"{VARTAP} script >/dev/null", "perf script -i perf.data >/dev/null")
    row("script on that recording", median(ours), median(perf))


def report():
    Run(f"{VARTAP} record -g -m 64M --probe emulated ./load emulated 1 10000")
    ours, perf = by_turns(3, f"{VARTAP} report --stdio", "perf report -i perf.data --stdio")
    row("report on 10000 DWARF stacks", median(ours), median(perf))


def scale():
    for threads, calls in (100, 500), (100, 5000), (1000, 500):
        run = Run(f"{VARTAP} record --probe 'emulated {VALUES}' ./load emulated {threads} {calls}")
        print(f"{threads} threads, {threads * calls} hits: {run.seconds:.2f} s, "
              f"{run.megabytes:.1f} MB, {run.lost()} lost", flush=True)


def size():
    Run(f"strip -o stripped {VARTAP}")
    print(f"the stripped binary: {os.path.getsize('stripped') / 1e6:.2f} MB")


def main():
    benchmarks = {f.__name__: f for f in (start, glob, lookup, large, hit, flood, report, scale,
                                          size)}
    names = sys.argv[1:] or [name for name in benchmarks if name != "large"]
    if os.geteuid() or set(names) - set(benchmarks):
        sys.exit(f"{__doc__}\nNames: {' '.join(benchmarks)}")
    folder = tempfile.mkdtemp()
    try:
        os.chdir(folder)
        os.environ["PERF_BUILDID_DIR"] = f"{folder}/cache"
        Run(f"gcc -g -O2 -o shop {ROOT}/fixtures/shop.c; "
            f"gcc -g -O2 -pthread -o load {ROOT}/fixtures/bench_load.c")
        for name in names:
            benchmarks[name]()
    finally:
        shutil.rmtree(folder)


main()
