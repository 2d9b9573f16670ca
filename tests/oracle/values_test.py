"""Compares vartap with gdb: variables, members and globals, at the first hit of sampled addresses.

    values_test.py                                the quick test
    values_test.py --sites 200 --recorded 200     the figures of docs/values.md
    values_test.py --library FILE -- COMMAND...   any library or program that has debug info

Both run the same deterministic program, with no address randomisation and no environment."""
import argparse
import collections
import json
import os
import random
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "lib"))
from check import ROOT, VARTAP, CommandFailed, Skip, check_live, run  # noqa: E402

FIXTURES = ROOT / "fixtures/values"
LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
BUILDS = [f"{compiler} {level}" for compiler in ("gcc", "clang")
          for level in ("-O0", "-O2", "-O3 -flto")]
LEAST_SHARE = 0.97
MOST_UNPROVEN, MOST_SET_ASIDE = 0.01, 0.1
MOST_HITS = 1500  # a hotter site could overflow the ring, and lose another's first hit
# System calls, traps, vector instructions and the prefixes that kernels refuse.
UNPROBEABLE = re.compile(
    rb"\x0f\x05|\x66*[\xf0\x2e\x3e\xc4\xc5\x62\xcc\xf4]|\x0f\x01|[\xc6\xc7]\xf8|\x0f\x0b")
PAUSE = ("--pause", "--pause-limit", "2000")
AGREES, MISSED, WRONG, EXTRA = "agrees", "missed", "wrong", "extra"


def debug_file(file):
    found = re.search(r"Build ID: (..)(\w+)", run("readelf", "-nW", file).stdout)
    detached = found and f"/usr/lib/debug/.build-id/{found[1]}/{found[2]}.debug"
    return detached if detached and os.path.exists(detached) else file


def as_number(ours):
    if isinstance(ours, str):
        return int(ours, 16) if re.fullmatch("0x[0-9a-f]+", ours) else None
    return ours if isinstance(ours, int) else None


def same_text(ours, text, is_cut):
    """Bytes that are no UTF-8 are replaced in JSON, so only the others count."""
    def plain(letters):
        return re.sub(r"[^\0-\x7f]", "", letters)
    if not isinstance(ours, str) or text is None:
        return False
    ours, theirs = plain(ours), plain(bytes.fromhex(text).decode("latin-1"))
    return theirs.startswith(ours) if is_cut else ours == theirs


class Subject:
    """A private file to probe, and a command that runs its code."""
    environment = []
    flags = ()  # for each trace

    def __init__(self, file, *command):
        self.file = os.path.abspath(file)
        self.command = [os.path.abspath(command[0]), *command[1:]]
        self.debug = debug_file(self.file)
        self.refusals = {}
        self.start = None  # the program's first address, where it is to be probed
        self.functions = collections.defaultdict(set)
        for address, name in re.findall(r"^(\w+) [tTwWi] ([^@\n]+)", run("nm", self.debug).stdout,
                                        re.M):
            self.functions[name].add(int(address, 16))

    def statements(self):
        table = run("readelf", "-W", "--debug-dump=decodedline,no-follow-links", self.debug).stdout
        rows = re.findall(r"^(\S+\.(?:c|cc|cpp|h|tcc)) +(\d+) +0x(\w+) .* x$", table, re.M)
        if not rows:
            raise Skip(f"needs debug info for {os.path.basename(self.file)}")
        code = Path(self.file).read_bytes()
        offset, start = (int(number, 16) for number in re.search(
            r"LOAD +(\w+) (\w+) .* R E", run("readelf", "-lW", self.file).stdout).groups())
        return {int(address, 16): f"{name}:{line}" for name, line, address in rows
                if int(address, 16) >= start
                and not UNPROBEABLE.match(code, int(address, 16) - start + offset)}

    def start_probe(self):
        return ["-x", self.command[0], f"loaded={self.start} one=\\1"] if self.start else []

    def vartap(self, *words):
        return run("setarch", "-R", VARTAP, *words, "--", *self.command,
                   env=dict(pair.split("=", 1) for pair in self.environment))

    def hits(self, text):
        """Each event's hits from main() on, which is where gdb starts to look."""
        found, has_started = collections.defaultdict(list), False
        for line in text.split("\n")[:-1]:
            hit = json.loads(line, parse_int=lambda text: -0.0 if text == "-0" else int(text))
            has_started |= hit["event"] == "a_start"
            if has_started and hit["event"] != "a_start":
                found[hit["event"]].append(hit)
        return found

    def trace(self, points, values, *options, asked=None):
        """`points` and `asked`, the further values of each, have event names as keys. What vartap
        refuses is taken out of them."""
        asked = asked or {}
        while True:
            specs = [" ".join([f"{name}={point}", values, *asked.get(name, ())])
                     for name, point in points.items()]
            try:
                self.vartap("trace", "--json", "-o", "hits", "-m", "16M", *self.flags, *options,
                            *self.start_probe(), "-x",
                            self.command[0], "a_start=main+0", "-x", self.file, *specs)
                return self.hits(Path("hits").read_text())
            except CommandFailed as failure:
                error = failure.stderr[-2000:]
                if self.drop_refused(error, points, asked):
                    continue
                words = re.findall(r"[\w.:]*\w", error)
                for function, offset in re.findall(r"cannot probe ([\w.]+)\+?(\d*)", error):
                    words += [hex(at + int(offset or 0)) for at in self.functions[function]]
                refused = [name for name, point in points.items() if point in words]
                if not refused:
                    raise
                self.refusals[points.pop(refused[0])] = error

    def drop_refused(self, error, points, asked):
        quoted = re.findall(r"'([^']+)'", error)
        having = [(name, path) for name, paths in asked.items() for path in paths
                  if path in quoted or path.split("->")[-1] in quoted]
        named = [(name, path) for name, path in having if points.get(name, "?") in error]
        for name, path in named or having:
            asked[name].remove(path)
            self.refusals[path] = error.strip().splitlines()[-2]
        return having

    def record(self, points, asked):
        group = f"values_{os.getpid()}"
        try:
            run(VARTAP, "probe", "-x", self.command[0], "-a", f"{group}:a_start=main+0")
            if self.start:
                run(VARTAP, "probe", "-x", self.command[0], "-a", f"{group}:loaded={self.start}")
            run(VARTAP, "probe", "-x", self.file,
                *(" ".join([f"--add={group}:{name}={point} $vars", *asked[name]])
                  for name, point in points.items()))
            self.vartap("record", "-m", "16M", "-e", f"{group}:*", "-o", "perf.data")
        finally:
            subprocess.run([VARTAP, "probe", "-d", f"{group}:*"], capture_output=True)
        return self.hits(run(VARTAP, "script", "--json", "-i", "perf.data").stdout)

    def gdb(self, addresses, prove):
        first = re.search(r"LOAD +\w+ (\w+)", run("readelf", "-lW", self.file).stdout)[1]
        Path("job").write_text(json.dumps({
            "file": self.file, "first_address": int(first, 16), "addresses": list(addresses),
            "prove": prove, "answer": "answer", "environment": self.environment}))
        Path("answer").unlink(missing_ok=True)
        under = [VARTAP, "trace", "-o", os.devnull, *self.start_probe(), "--"]
        done = run(*(under if self.start else ()), "gdb", "-nx", "-batch",
                   "-iex", "set auto-load off", "-x",
                   Path(__file__).with_name("values_gdb.py"), "--args", *self.command,
                   env={"JOB": "job", "PATH": os.environ["PATH"]})
        assert os.path.exists("answer"), done.stderr
        return {int(at): found for at, found in json.loads(Path("answer").read_text()).items()}

    def same_scalar(self, theirs, ours, is_cut):
        kind, value = theirs[:2]
        if kind == "text":
            return same_text(ours, value, is_cut)
        if kind == "float":
            form = "f" if theirs[2] == 4 else "d"
            return (struct.pack(form, float(ours)) == struct.pack(form, float(value))
                    or "nan" in value and "nan" in str(ours))
        if as_number(ours) == value:
            return True
        if kind == "string":
            return same_text(ours, theirs[2], is_cut)
        if kind == "enum" and isinstance(ours, str):
            parts = [theirs[2].get(part.strip(), as_number(part.strip()))
                     for part in ours.split("|")]
            return None not in parts and sum(parts) == value
        if kind == "code" and isinstance(ours, str):
            return ours in theirs[2] or "<" not in theirs[2] or any(
                (value - at) % 4096 == 0 for at in self.functions.get(ours, ()))
        return False

    def verdicts(self, theirs, ours, path, hit, is_cut):
        """One for each scalar of a value."""
        kind, reason = theirs[0], hit.get("missing", {}).get(path)
        if kind == "struct" and (ours is None or isinstance(ours, dict)):
            ours = dict(ours or {})
            for name, part in list(ours.items()):
                if name not in theirs[1] and isinstance(part, dict):
                    ours = {**part, **ours}  # a base class that goes by its name
            for name, part in theirs[1].items():
                yield from self.verdicts(part, ours.get(name), f"{path}.{name}", hit, is_cut)
        elif kind == "array" and (ours is None or isinstance(ours, list)):
            if ours is not None and len(ours) < len(theirs[1]) and not is_cut:
                yield WRONG
            for i, part in enumerate(theirs[1]):
                if ours is None or i < len(ours):
                    yield from self.verdicts(part, ours and ours[i], f"{path}[{i}]", hit, is_cut)
        elif kind == "opaque":
            return
        elif kind == "text" and isinstance(ours, dict):
            yield MISSED  # a string deep inside a vector shows as its members
        elif kind == "none" or kind == "text" and theirs[1] is None:
            if ours not in (None, {}):
                yield EXTRA
        elif ours is None:
            is_bad_too = kind == "string" and theirs[2] is None and reason in ("null", "unreadable")
            yield AGREES if is_bad_too else MISSED
        elif kind in ("struct", "array"):
            yield MISSED if as_number(ours) is not None else WRONG
        else:
            yield AGREES if self.same_scalar(theirs, ours, is_cut) else WRONG

    def verdict(self, theirs, name, hit):
        found = set(self.verdicts(theirs, hit["values"].get(name), name, hit,
                                  name in hit.get("truncated", ())))
        return next((worst for worst in (WRONG, EXTRA, MISSED, AGREES) if worst in found), None)


def sample_sites(subject, statements, rng, n_sites, spread):
    """A quarter are entries of functions; the rest start statements, inlined ones among them."""
    entries = sorted({at for name, all_at in subject.functions.items() for at in all_at
                      if at in statements and "cold" not in name})
    others = sorted(set(statements) - set(entries))
    chosen = []
    for pool, share in ((entries, n_sites // 4), (others, n_sites - n_sites // 4)):
        chosen.append((rng.sample(pool, min(len(pool), share * spread)), share))
    hits = subject.trace({f"at_{at:x}": hex(at) for pool, _ in chosen for at in pool}, "one=\\1")
    return [at for pool, share in chosen
            for at in [at for at in pool if 0 < len(hits[f"at_{at:x}"]) <= MOST_HITS][:share]]


def steady_part(one, other):
    """`one` without the scalars that differ in `other`."""
    if one[0] == other[0] == "struct":
        return ["struct", {name: steady_part(part, other[1][name])
                           for name, part in one[1].items()}]
    if one[0] == other[0] == "array" and len(one[1]) == len(other[1]):
        return ["array", list(map(steady_part, one[1], other[1]))]
    return one if one == other else ["opaque"]


def judge(subject, name, first, second, hit):
    """`second` is from another run of gdb, which shows what differs from run to run."""
    verdict = subject.verdict(first["value"], name, hit)
    if verdict in (AGREES, None):
        return verdict
    if verdict != MISSED and any(subject.verdict(proof, name, hit) == AGREES
                                 for proof in second["proofs"]):
        return "beyond gdb"
    if first["is_leftover"]:
        return "leftovers" if verdict == MISSED else "unproven"
    if verdict == MISSED and second.get("is_unwritten"):
        return "unwritten"
    if verdict == WRONG and subject.verdict(steady_part(first["value"], second["value"]), name,
                                            hit) != WRONG:
        return "unsteady"
    return "unproven" if verdict == EXTRA else verdict


def compare(subject, label, theirs, hits, options, most_unproven=MOST_UNPROVEN):
    firsts = {at: hits[f"at_{at:x}"][0] for at in theirs if hits[f"at_{at:x}"]}
    unseen = [hex(at) for at in theirs if at not in firsts]
    assert not unseen, f"gdb saw hits that vartap did not: {unseen} {subject.refusals}"
    doubtful = [at for at, hit in firsts.items()
                if any(subject.verdict(variable["value"], name, hit) in (WRONG, EXTRA)
                       or hit.get("missing", {}).get(name) == "not stored yet"
                       for name, variable in theirs[at].items())]
    again = {**theirs, **(subject.gdb(doubtful, True) if doubtful else {})}
    counts, notes = collections.Counter(), []
    for at, hit in firsts.items():
        for name, variable in theirs[at].items():
            if "several variables" in subject.refusals.get(name, "") and name not in hit["values"]:
                continue  # statics of other files, of which gdb takes any
            verdict = judge(subject, name, variable, again[at].get(name, variable), hit)
            counts[verdict] += 1
            if verdict in (WRONG, "unproven") or options.verbose and verdict in (
                    MISSED, "unsteady", "leftovers"):
                why = {why for key, why in hit.get("missing", {}).items() if key.startswith(name)}
                why = why or subject.refusals.get(name)
                notes.append(f"  {verdict} {at:#x} {hit.get('func', '')[:40]} {name}: gdb "
                             f"{variable['value']!s:.{options.width}}, vartap "
                             f"{hit['values'].get(name)!s:.{options.width}} {why or ''}")
    total = counts[AGREES] + counts[MISSED] + counts[WRONG]
    rest = ", ".join(f"{counts[kind]} {kind}" for kind in
                     (WRONG, "beyond gdb", "unproven", "leftovers", "unwritten", "unsteady"))
    print(f"  {label}: {len(firsts)} sites, {counts[AGREES]} of {total} values "
          f"({counts[AGREES] / max(total, 1):.1%}; with leftovers as misses "
          f"{counts[AGREES] / max(total + counts['leftovers'], 1):.1%}), {rest}",
          *notes, sep="\n", flush=True)
    return (total and not counts[WRONG] and counts[AGREES] >= LEAST_SHARE * total
            and counts["unproven"] <= most_unproven * total
            and counts["leftovers"] + counts["unsteady"] <= MOST_SET_ASIDE * total)


def sliding_changes_nothing(subject, points):
    def seen(*options):
        hits = subject.trace(points, "$vars", *options)
        return {name: [(hit["values"], hit.get("missing")) for hit in hits[name]]
                for name in points}
    slid, exact = seen(), seen("--exact-site")
    if slid != exact:
        again = seen("--exact-site")
        for name in points:
            assert len(slid[name]) == len(exact[name]), f"sliding changes {points[name]}'s count"
            for ours, one, other in zip(slid[name], exact[name], again[name]):
                for key, value in one[0].items():
                    assert ours[0][key] == value or value != other[0][key], (points[name], key)


def measure(subject, options, spread):
    if options.pause:
        return measure_paused(subject, options, spread)
    rng, statements = random.Random(options.seed), subject.statements()
    theirs = subject.gdb(sample_sites(subject, statements, rng, options.sites, spread), False)
    points = {f"at_{at:x}": hex(at) for at in theirs}
    asked = {f"at_{at:x}": [path for path, found in theirs[at].items() if "is_asked" in found]
             for at in theirs}
    hits = subject.trace(points, "$vars", asked=asked)
    is_good = compare(subject, "trace", theirs, hits, options)
    if options.recorded:
        some = {at: theirs[at] for at in rng.sample(sorted(theirs),
                                                    min(len(theirs), options.recorded))}
        traced = subject.trace({f"at_{at:x}": hex(at) for at in some}, "$vars", asked=asked)
        recorded = subject.record({f"at_{at:x}": hex(at) for at in some}, asked)
        compare(subject, "record", some, recorded, options)
        for at, variables in some.items():
            for name, variable in variables.items():
                one, other = (subject.verdict(variable["value"], name, hits[f"at_{at:x}"][0])
                              for hits in (traced, recorded))
                assert one == other, f"{name} at {at:#x}: trace {one}, record {other}"
    by_line = [at for at in theirs if ".c" in statements[at]][::4]
    sliding_changes_nothing(subject, {f"line_{at:x}": statements[at] for at in by_line})
    assert is_good, f"a wrong value, under {LEAST_SHARE:.0%} of gdb's, or too many set aside"


def measure_paused(subject, options, spread):
    rng = random.Random(options.seed)
    theirs = subject.gdb(sample_sites(subject, subject.statements(), rng, options.sites, spread),
                         False)
    points = {f"at_{at:x}": hex(at) for at in theirs}
    asked = {f"at_{at:x}": [path for path, found in theirs[at].items() if "is_asked" in found]
             for at in theirs}
    subject.flags = PAUSE
    hits = subject.trace(points, "$vars", asked=asked)
    # gdb has no value for a float that is known only from the call's entry.
    assert compare(subject, "trace --pause", theirs, hits, options, MOST_SET_ASIDE), (
        "a wrong value, or too few")


def private_copy(library):
    if not os.path.exists(library):
        raise Skip(f"needs {library}")
    return shutil.copy(library, ".")


def lua(options):
    library = private_copy(LIBRARIES / "liblua5.4.so.0")
    run("gcc", "-O1", "-o", "host", FIXTURES / "steady_lua.c", library, "-Wl,-z,now,-rpath,$ORIGIN")
    measure(Subject(library, "host", str(FIXTURES / "steady.lua")), options, 3)


def libc(options):
    library = private_copy(LIBRARIES / "libc.so.6")
    loader = os.path.abspath(private_copy(LIBRARIES / "ld-linux-x86-64.so.2"))
    run("gcc", "-O1", "-fno-builtin", "-D_GNU_SOURCE", "-o", "host", FIXTURES / "steady_libc.c",
        f"-Wl,-z,now,-rpath,{os.getcwd()},--dynamic-linker,{loader}")
    measure(Subject(library, "host"), options, 25)


def libm(options):
    library = private_copy(LIBRARIES / "libm.so.6")
    run("gcc", "-O1", "-fno-builtin", "-o", "host", FIXTURES / "steady_libm.c", library,
        "-Wl,-z,now,-rpath,$ORIGIN")
    subject = Subject(library, "host")
    # No uprobe can go on the AVX instructions of the variants that the loader would pick.
    subject.environment = ["GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX2,-FMA,-FMA4,-AVX"]
    measure_paused(subject, options, 8)


def fixture(build, options):
    source = "steady.cc" if "++" in build else "steady.c"
    run(*build.split(), "-g", "-o", "steady", FIXTURES / source, "-Wl,-z,now")
    measure(Subject("steady", "steady"), options, 3)


def library(options):
    """The command is the file itself, or is linked with -rpath $ORIGIN to find it."""
    program = shutil.copy(options.command[0], ".")
    subject = Subject(private_copy(options.library), program, *options.command[1:])
    # The kernel maps a page at a process's first hit. Later mappings match if all runs have it.
    subject.start = re.search(r"Entry point.*(0x\w+)", run("readelf", "-h", program).stdout)[1]
    measure(subject, options, options.spread)


def main():
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sites", type=int, default=60, help="addresses for each program")
    parser.add_argument("--recorded", type=int, default=4,
                        help="how many of them also go through probe --add, record and script")
    parser.add_argument("--pause", action="store_true", help="trace every program with --pause")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="list the missed values too")
    parser.add_argument("--width", type=int, default=120, help="of a listed value")
    parser.add_argument("--library", type=os.path.abspath)
    parser.add_argument("--spread", type=int, default=25,
                        help="with --library: addresses to try for each one that is wanted")
    parser.add_argument("--env", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("command", nargs="*")
    options = parser.parse_args()
    if os.uname().machine != "x86_64":
        return print("skip values: needs x86-64")
    Subject.environment = options.env
    if options.library:
        options.command[0] = os.path.abspath(options.command[0])
        return check_live(library, options=options)
    check_live(lua, options=options)
    check_live(libc, options=options)
    check_live(libm, options=options)
    for build in BUILDS + ["g++ -O2", "clang++ -O2 -std=c++17"]:
        check_live(fixture, build, options=options)


main()
