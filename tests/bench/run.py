"""Runs vartap beside perf and bpftrace, by turns, and prints the best times and their ratios.

Usage, as root: run.py [NAME...]. With no name it runs all but `large`, which downloads 700 MB
of debug info. Probes go only on programs that are built here, in a temporary folder.
$REDIS may name a redis-server with debug info, which adds a row to `guard`. $BASELINE may name
another build of vartap, which `stacks` then runs too.
"""
import os
import re
import shlex
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VARTAP = shlex.quote(str(ROOT / "build/vartap"))
GROUP = f"bench_{os.getpid()}"
NUMBER = "n=%di:s64"
VALUES = f"{NUMBER} text=+0(%si):string"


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


def bare_seconds(command):
    """With no shell and no time(1), which would add a third to the shortest runs."""
    words = shlex.split(command)
    started = time.perf_counter()
    subprocess.run(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def by_turns(rounds, *commands):
    runs = [[Run(command) for command in commands] for _ in range(rounds)]
    return list(zip(*runs))


def best(runs, measure=lambda run: run.seconds):
    """The least disturbed run: on a shared machine, noise only adds."""
    return min(map(measure, runs))


def row(work, ours, theirs, peer="perf", unit="s"):
    print(f"{work}: vartap {ours:.3g} {unit}, {peer} {theirs:.3g} {unit}: {theirs / ours:.2f}x",
          flush=True)


def with_perf_probe(adding, then):
    return (f"trap 'perf probe -q -d \"{GROUP}:*\"' EXIT; "
            f"perf probe -q --max-probes 1000 {adding}; {then}")


def start():
    entry, back = "charge units", "charge%return $retval"
    ours, perf, bpftrace = by_turns(
        11,
        f"{VARTAP} trace '{entry}' '{back}' -- ./shop",
        with_perf_probe(f"-x ./shop -a '{GROUP}:{GROUP}_in={entry}' "
                        f"-a '{GROUP}:{GROUP}_out={back}'",
                        f"perf record -o perf.data -e '{GROUP}:*' ./shop; "
                        "perf script -i perf.data"),
        "bpftrace -c ./shop -e 'uprobe:./shop:charge { printf(\"%d\\n\", arg1); } "
        "uretprobe:./shop:charge { printf(\"%d\\n\", retval); }'")
    row("two probes, start to finish", best(ours), best(perf))
    row("two probes, start to finish", best(ours), best(bpftrace), "bpftrace")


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
    row("500 functions by a glob", best(ours), best(perf))


def debug_file_of(binary, root):
    build_id = re.search(r"Build ID: (\w+)", Run(f"readelf -n {binary}").out)[1]
    return f"{root}/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"


def look_up(name, binary, specs, rounds, root=""):
    """perf finds a private copy's debug file in .debug beside it, before any other place."""
    packed = debug_file_of(binary, root)
    Run(f"mkdir -p .debug; cp {binary} {name}")
    for kind, make in ("compressed", "cp"), ("uncompressed", "objcopy --decompress-debug-sections"):
        Run(f"{make} {packed} .debug/{name}; sync")
        for spec in specs:
            commands = (f"{VARTAP} probe -x ./{name} --debug-file .debug/{name} -D '{spec}'",
                        f"perf probe -x ./{name} -D '{spec}'")
            ours, perf = map(Run, commands)
            seconds = zip(*([bare_seconds(command) for command in commands] for _ in range(rounds)))
            row(f"probe -D '{spec}', {name}, {kind}", *map(min, seconds))
            row("  peak memory", ours.megabytes, perf.megabytes, unit="MB")
            print("  sites: vartap", ours.out.count("\n"), "perf", perf.out.count("\n"))
    Run(f"rm {name} .debug/{name}")


def lookup():
    look_up("libc", "/usr/lib/x86_64-linux-gnu/libc.so.6",
            ["_int_malloc bytes", "_IO_new_file_xsputn n"], 11)
    look_up("python3.11", unpacked("python3.11-minimal") / "usr/bin/python3.11",
            ["builtin_print args", "PyList_Append newitem", "PyDict_SetItem key"], 11,
            unpacked("python3.11-dbg"))


def unpacked(package):
    folder = ROOT / "build/bench" / package
    if not folder.exists():
        Run(f"{ROOT}/tests/unpack-debian.sh amd64 {package} {folder}")
    return folder


def further_questions(jvm: Path, debug_file: str) -> None:
    address = re.search(r"(\w+) T JVM_Sleep", Run(f"nm -D {jvm}").out)[1]
    for specs in ("JVM_Sleep", "JVM_Sleep -D JVM_Yield -D JVM_Halt", "jvm.cpp:3002",
                  f"0x{address}"):
        runs, = by_turns(3, f"{VARTAP} probe -x {jvm} --debug-file {debug_file} -D {specs}")
        print(f"probe -D {specs}, libjvm, compressed: {best(runs):.2f} s, "
              f"{runs[0].megabytes:.0f} MB", flush=True)


def large():
    jvm = next(unpacked("openjdk-17-jre-headless").glob("usr/lib/jvm/*/lib/server/libjvm.so"))
    look_up("libjvm", jvm, ["JVM_Sleep millis"], 5, unpacked("openjdk-17-dbg"))
    further_questions(jvm, debug_file_of(jvm, unpacked("openjdk-17-dbg")))
    look_up("ceph-osd", unpacked("ceph-osd") / "usr/bin/ceph-osd", ["do_osd_ops ctx"], 5,
            unpacked("ceph-osd-dbg"))


def go():
    """$GO_PROGRAM names a large Go program that has debug info and serves HTTP, as traefik does."""
    if "GO_PROGRAM" not in os.environ:
        return print("a method in a large Go program: skipped, since GO_PROGRAM is not set")
    shutil.copy(os.environ["GO_PROGRAM"], "server")
    method = "net/http.(*Transport).roundTrip"
    ours, gdb = by_turns(5, f"{VARTAP} probe -x ./server -D '{method} req'",
                         "gdb -nx -batch -iex 'set auto-load off' "
                         f"-ex \"info scope '{method}'\" server")
    work = "a method in a large Go program"
    row(work, best(ours), best(gdb), "gdb")
    row(work, *(best(runs, lambda run: run.megabytes) for runs in (ours, gdb)), "gdb", "MB")


def hit():
    for function, values in ("emulated", NUMBER), ("emulated", VALUES), ("stepped", NUMBER):
        load = f"./load {function} 1 200000"
        ours, perf = by_turns(
            5,
            f"{VARTAP} record --probe '{function} {values}' {load}",
            with_perf_probe(f"-x ./load '{GROUP}:{GROUP}={function} {values}'",
                            f"perf record -o perf.data -e {GROUP}:{GROUP} {load}"))
        row(f"a hit on '{function} {values}'",
            *(best(runs, lambda run: int(run.out) / 1000) for runs in (ours, perf)), unit="us")


def pause() -> None:
    Run(f"gcc -g -O2 -o busy {ROOT}/fixtures/pause/busy.c")
    plain, ours, gdb = (best(runs, lambda run: int(run.out.split()[0]) / 1000) for runs in by_turns(
        5,
        f"{VARTAP} trace -o /dev/null 'step n' -- ./busy 20000",
        f"{VARTAP} trace --pause -o /dev/null 'step n x' -- ./busy 20000",
        r"""gdb -nx -batch -ex 'dprintf step,"%ld %g\n",n,x' -ex run --args ./busy 2000 |"""
        " grep traced$"))
    row(f"a hit that reads a double (without the double, {plain:.3g} us)", ours, gdb,
        "gdb's dprintf", "us")


def fetches() -> None:
    """What a hit pays for a string that it does not show."""
    load = "./load emulated 1 200000"
    for work, probes in (
            ("an integer, beside a probe with a string",
             f"--probe 'emulated {NUMBER}' --probe 'stepped {VALUES}'"),
            ("an integer, if a string starts with 6 given letters",
             f"--probe 'emulated {NUMBER} if +0(%si):string ~ \"select*\"'")):
        runs, = by_turns(5, f"{VARTAP} record {probes} {load}")
        cost = best(runs, lambda run: int(run.out) / 1000)
        print(f"a hit with {work}: {cost:.2f} us", flush=True)


def returns() -> None:
    """perf needs a probe at the entry too, to give what one spec gives here: a duration."""
    for function in "called_by_name", "emulated":
        load = f"./load {function} 1 100000"
        leaving = f"-a '{GROUP}:out={function}%return $retval'"
        record = f"perf record -o perf.data -e '{GROUP}:*' {load}"
        runs = by_turns(
            5,
            f"{VARTAP} record --probe '{function}%return $retval' {load}",
            with_perf_probe(f"-x ./load -a '{GROUP}:in={function} %di' {leaving}", record),
            with_perf_probe(f"-x ./load {leaving}", record))
        ours, timed, untimed = (best(each, lambda run: int(run.out) / 1000) for each in runs)
        row(f"a timed return of '{function}'", ours, timed, unit="us")
        row(f"a return of '{function}'", ours, untimed, peer="perf with no entry", unit="us")


def flood():
    for command in "trace -o hits.txt", "record":
        run = Run(f"{VARTAP} {command} -v --probe 'emulated {VALUES}' -- ./load emulated 2 1000000")
        # Not every kernel counts the rings as resident.
        rings = int(re.search(r"ring of (\d+) KB", run.err)[1]) * os.cpu_count() / 1024
        print(f"2 million hits, {command}: {run.lost()} lost, {run.megabytes:.1f} MB resident, "
              f"{rings:.0f} MB of rings", flush=True)
    Run("sync")
    ours, perf = by_turns(5, f"{VARTAP} script >/dev/null", "perf script -i perf.data >/dev/null")
    row("script on that recording", best(ours), best(perf))


def report():
    Run(f"{VARTAP} record -g -m 64M --probe emulated ./load emulated 1 10000")
    ours, perf = by_turns(5, f"{VARTAP} report --stdio", "perf report -i perf.data --stdio")
    row("report on 10000 DWARF stacks", best(ours), best(perf))


def report_on_stacks(vartap):
    """Each build records for itself, since an older one cannot read a newer format."""
    Run(f"{vartap} record -m 64M --call-graph fp --probe leaf ./stacks 174000")
    return Run(f"{vartap} report --stdio >/dev/null")


def stacks():
    Run(f"gcc -g -O2 -fno-omit-frame-pointer -o stacks {ROOT}/fixtures/bench/stacks.c")
    ours = report_on_stacks(VARTAP)
    work = "report on 174,000 distinct stacks"
    print(f"{work}: {ours.seconds:.2f} s, {ours.megabytes:.0f} MB", flush=True)
    if "BASELINE" in os.environ:
        theirs = report_on_stacks(shlex.quote(os.environ["BASELINE"]))
        row(work, ours.seconds, theirs.seconds, "baseline")
        row(work, ours.megabytes, theirs.megabytes, "baseline", "MB")


def scale():
    for threads, calls in (100, 500), (100, 5000), (1000, 500):
        run = Run(f"{VARTAP} record --probe 'emulated {VALUES}' ./load emulated {threads} {calls}")
        print(f"{threads} threads, {threads * calls} hits: {run.seconds:.2f} s, "
              f"{run.megabytes:.1f} MB, {run.lost()} lost", flush=True)


def mappings():
    Run(f"gcc -g -O2 -o mapper {ROOT}/fixtures/bench/mapper.c")
    for command in "trace -o hits.txt", "record -g":
        target = subprocess.Popen(["./mapper", "churn", "5"])
        run = Run(f"/usr/bin/time -f '%U %S' -o cpu {VARTAP} {command} --probe 'look *p' "
                  f"-p {target.pid}")
        target.wait()
        share = sum(map(float, Path("cpu").read_text().split())) / run.seconds
        print(f"50,000 mappings and 100,000 mmap calls a second for 5 s, {command}: ended after "
              f"{run.seconds:.2f} s, {share:.0%} of a core, {run.lost()} lost", flush=True)
    for command, mode, counts in (
            ("trace -o hits.txt", "names", (100_000, 400_000)),
            ("record --overwrite -g", "names", (100_000, 400_000)),
            ("record --overwrite", "names", (400_000, 1_600_000)),
            ("record --overwrite", "holds", (400_000, 1_600_000))):
        few, many = (Run(f"{VARTAP} {command} --probe 'look *p' -- ./mapper {mode} {count}")
                     for count in counts)
        print(f"mapped file names ({mode}), {command}: {few.megabytes:.1f} MB after {counts[0]:,}, "
              f"{many.megabytes:.1f} MB after {counts[1]:,}", flush=True)


def faults():
    Run(f"gcc -g -O2 -o mapper {ROOT}/fixtures/bench/mapper.c")
    load = "./mapper faults 500000"
    runs = by_turns(3, load, f"{VARTAP} record --probe 'look *p' {load}",
                    f"{load} & {VARTAP} record --probe 'look *p' -p $!; wait")
    alone, launched, attached = (best(each, lambda run: int(run.out) / 1000) for each in runs)
    print(f"a page fault in the program's own read(): {alone:.2f} us alone, {launched:.2f} us "
          f"launched, {attached:.2f} us with -p", flush=True)
    runs = by_turns(3, f"{VARTAP} record --probe 'emulated text=+0(%di):string' "
                       "./load emulated 1 4000")
    print(f"a hit with a null string: {best(runs[0], lambda run: int(run.out) / 1000):.0f} us")


def report_progress(work, log, began, notices):
    """`log` has pairs of a time and the work done by then, about 10 ms apart."""
    steps = [(t0, t1, (n1 - n0) / (t1 - t0)) for (t0, n0), (t1, n1) in zip(log, log[1:])]
    usual = statistics.median(rate for _, end, rate in steps if end < began)
    stall = longest = 0
    for start, end, rate in steps:
        stall = stall + end - start if end > began and rate < usual / 4 else 0
        longest = max(longest, stall)
    late = statistics.median(rate for start, _, rate in steps if start > steps[-1][1] - 0.5)
    print(f"{work}: longest stall {longest:.2f} s, then {late / usual:.0%} of its speed, "
          f"{notices.count('Warning')} warnings", flush=True)


def trace_for_a_while(pid, arguments, then=""):
    """Gives the start and the tracer, which is still at work when `stop` is made."""
    time.sleep(0.7)
    began = time.monotonic()
    with open("notices", "w") as notices:
        tracer = subprocess.Popen(f"{VARTAP} trace -p {pid} {arguments} {then}", shell=True,
                                  stdout=subprocess.DEVNULL, stderr=notices)
    while "tracing" not in Path("notices").read_text():
        if tracer.poll() is not None:
            sys.exit(f"failed: {arguments}\n{Path('notices').read_text()}")
        time.sleep(0.01)
    time.sleep(2)
    Path("stop").touch()
    return began, tracer


def guard_mill(work, command, arguments, then=""):
    target = subprocess.Popen(command.split(), env={"MILL_LOG": "log"})
    began, tracer = trace_for_a_while(target.pid, arguments, then)
    target.wait()
    tracer.wait()
    Path("stop").unlink()
    log = [tuple(map(float, line.split())) for line in Path("log").read_text().splitlines()]
    report_progress(work, log, began, Path("notices").read_text())


def ask_redis(log):
    """Batches of 100 keep the server, and not this client, the busy side."""
    with socket.socket(socket.AF_UNIX) as server:
        while server.connect_ex("redis.socket"):
            time.sleep(0.01)
        done = 0
        while not Path("stop").exists():
            start = time.monotonic()
            while time.monotonic() - start < 0.01:
                server.sendall(b"SET key value\r\n" * 100)
                server.recv(100 * len("+OK\r\n"), socket.MSG_WAITALL)
                done += 1
            log.append((time.monotonic(), done))


def guard_redis(binary, spec):
    Run(f"cp {binary} redis-server; rm -f redis.socket")
    server = subprocess.Popen("./redis-server --port 0 --unixsocket redis.socket".split()
                              + ["--save", ""], stdout=subprocess.DEVNULL)
    log = []
    client = threading.Thread(target=ask_redis, args=(log,), daemon=True)
    client.start()
    try:
        began, tracer = trace_for_a_while(server.pid, shlex.quote(spec))
        client.join()
    finally:
        server.kill()
        server.wait()
    tracer.wait()
    Path("stop").unlink()
    report_progress(f"redis, {spec}", log, began, Path("notices").read_text())


def build_mill(name, n_functions):
    Run(f"gcc -g -O2 -DN_COGS={n_functions} -o {name} {ROOT}/fixtures/guard/mill.c")


def guard():
    build_mill("mill", 1100)
    build_mill("mill19000", 19000)
    guard_mill("a hot function", "./mill flat", "'grind round' pulse")
    guard_mill("the same, with blocked output", "./mill flat", "'grind round' pulse", "| sleep 4")
    guard_mill("null strings behind a condition", "./mill nulls", "'label *labels if labels == 1'")
    guard_mill("1,100 sites set at each exec", "./mill spawn", "'cog_*'")
    guard_mill("100 sites set at each exec", "./mill spawn", "'cog_100??'")
    for spec in "call", "*Command":
        guard_redis(os.environ.get("REDIS", "/usr/bin/redis-server"), spec)
    if "REDIS" in os.environ:
        guard_redis(os.environ["REDIS"], "call *c if c->argc > 100")
    guard_mill("19,000 busy functions", "./mill19000 wide", "'cog_*'")


def crowd():
    build_mill("mill", 1)
    Path("go").touch()
    for children in 0, 100, 2000:
        runs, = by_turns(3, f"{VARTAP} trace -o hits.txt pulse -- ./mill family {children}")
        print(f"a hit beside {children} idle children: "
              f"{best(runs, lambda run: float(run.out)):.1f} us", flush=True)
    Run("rm go waiting")
    target = subprocess.Popen("./mill family 499".split(), stdout=subprocess.DEVNULL)
    while not Path("waiting").exists():
        time.sleep(0.01)
    seconds = min(bare_seconds(f"{VARTAP} trace -p {target.pid} --duration 1ms pulse")
                  for _ in range(5))
    print(f"one site in 500 processes, start to finish: {seconds:.2f} s", flush=True)
    Path("go").touch()
    target.wait()
    Path("go").unlink()


def sites():
    for n in 1900, 19000:
        build_mill("mill", n)
        seconds = bare_seconds(f"{VARTAP} trace 'cog_*' -- ./mill exit")
        print(f"{n} sites, start to finish: {seconds:.2f} s", flush=True)


def size():
    Run(f"strip -o stripped {VARTAP}")
    print(f"the stripped binary: {os.path.getsize('stripped') / 1e6:.2f} MB")


def main():
    benchmarks = {f.__name__: f for f in (start, glob, lookup, large, go, hit, pause, returns,
                                          flood, report, scale, mappings, faults, guard, crowd,
                                          sites, fetches, stacks, size)}
    names = sys.argv[1:] or [name for name in benchmarks if name != "large"]
    if os.geteuid() or set(names) - set(benchmarks):
        sys.exit(f"{__doc__}\nNames: {' '.join(benchmarks)}")
    folder = tempfile.mkdtemp()
    try:
        os.chdir(folder)
        os.environ["PERF_BUILDID_DIR"] = f"{folder}/cache"
        Run(f"gcc -g -O2 -o shop {ROOT}/fixtures/demo/shop.c; "
            f"gcc -g -O2 -pthread -o load {ROOT}/fixtures/bench/load.c")
        for name in names:
            benchmarks[name]()
    finally:
        shutil.rmtree(folder)


main()
