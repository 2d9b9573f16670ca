"""Compares the stacks of `vartap trace -g` with gdb's backtraces at the same hits, and
`vartap report` with perf report."""
import difflib
import json
import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "lib"))
from check import ROOT, VARTAP, Skip, check_live, output, run  # noqa: E402

FIXTURES = ROOT / "fixtures"
LUA = "/usr/lib/x86_64-linux-gnu/liblua5.4.so.0"
WAYS = "plain nested deep realigned signal sorted thread dlopen jumped fatal".split()
BUILDS = ["gcc -O2", "gcc -O0", "clang -O2", "gcc -O2 -gdwarf-4 -no-pie -fuse-ld=lld",
          "gcc -O2 -fno-asynchronous-unwind-tables"]
LUA_FUNCTIONS = ("luaH_resize luaK_code luaX_newstring luaD_throw lua_pushlstring luaF_newLclosure "
                 "lua_yieldk lua_compare luaD_reallocstack luaE_freethread luaH_free").split()
LUA_PROGRAM = """
local words = {}
for word in ("the quick brown fox jumps over"):gmatch("%a+") do words[#words + 1] = word end
table.sort(words)
local function depth(n) return n == 0 and 0 or 1 + depth(n - 1) end
local counter = coroutine.wrap(function() for i = 1, 3 do coroutine.yield(i .. "!") end end)
local lazy = setmetatable({}, {__index = function(_, key) return key:upper() .. counter() end})
assert(not pcall(error, table.concat(words, " "):gsub("o%a", lazy)))
assert(load("return {" .. depth(100) .. ", x = {1, 2}}"))()
collectgarbage()
"""

GDB_SCRIPT = """
import json
def frames():
    frame = gdb.newest_frame()
    while frame:
        place = frame.find_sal()
        if frame.type() == gdb.SIGTRAMP_FRAME:
            yield ["<signal handler called>", None, None]
        else:
            yield [frame.name(), place.symtab and place.symtab.filename, place.line or None]
        frame = frame.older()
class Tap(gdb.Breakpoint):
    def stop(self):
        print("STACK", json.dumps(list(frames())))
for command in ("set backtrace past-main", "handle SIGUSR1 nostop noprint", "break main", "run"):
    gdb.execute(command)
for function in %r:
    Tap("*" + function)
gdb.execute("continue")
"""


def plain(func, file, line):
    """glibc gives one function several names, so with a line at hand that stands for it."""
    return (os.path.basename(file), line) if file and line else (func,)


def stacks_by_gdb(functions, command):
    Path("taps.py").write_text(GDB_SCRIPT % functions)
    text = output("gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off", "-x", "taps.py",
                  "--args", *command)
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("STACK ")]


def stacks_by_vartap(file, functions, command):
    text = output(VARTAP, "trace", "--json", "--call-graph", "dwarf,32768", "--exact-site",
                  "--no-inlines", "-m", "32M", "-x", file, *[f + "+0" for f in functions], "--",
                  *command)
    hits = [json.loads(line) for line in text.splitlines()]
    assert not any(hit.get("stack_truncated") for hit in hits)
    return [[[f["func"], f["file"], f["line"]] for f in hit["stack"]] for hit in hits]


def is_as_good(ours, theirs):
    if not theirs[0] or ours[0] == theirs[0]:
        return True
    # glibc's debug info has the internal names of its functions: __GI_raise for raise.
    return ours[0] and (theirs[0].startswith("_") or ours[0].startswith("_"))


def compare(file, functions, command):
    """Gives the share of gdb's frames that vartap has too, and the names of its others."""
    theirs, ours = stacks_by_gdb(functions, command), stacks_by_vartap(file, functions, command)
    assert len(theirs) == len(ours) > 0, [Counter(s[0][0] for s in x) for x in (theirs, ours)]
    total, same, others = 0, 0, []
    for wanted, got in zip(theirs, ours):
        matcher = difflib.SequenceMatcher(None, [plain(*f) for f in wanted],
                                          [plain(*f) for f in got], autojunk=False)
        matched = {j + k for i, j, n in matcher.get_matching_blocks() for k in range(n)
                   if is_as_good(got[j + k], wanted[i + k])}
        total, same = total + len(wanted), same + len(matched)
        others += [frame[0] for j, frame in enumerate(got) if j not in matched]
        if len(matched) < len(wanted):
            print("# gdb:", wanted, "\n# vartap:", got)
    print(f"# {len(ours)} stacks: {same} of gdb's {total} frames are the same; "
          f"{len(others)} others {sorted(set(map(str, others)))}")
    return same / total, others


def build(flags):
    run(*flags.split(), "-g", "-pthread", "-o", "callers", FIXTURES / "stacks/callers.c")
    run(*flags.split(), "-g", "-DLIBRARY", "-fPIC", "-shared", "-o", "libcallers.so",
        FIXTURES / "stacks/callers.c")


def fixture_matches_gdb(flags):
    build(flags)
    same, others = compare("./callers", ["leaf"], ["./callers", *WAYS])
    # gdb 13 misses these tail calls: the first in glibc, the others when clang made them.
    assert same == 1 and set(others) <= {"pthread_kill", "hop", "skip"}, (same, others)


def lua_matches_gdb():
    if not os.path.exists(LUA):
        raise Skip("needs liblua5.4")
    shutil.copy(LUA, "liblua5.4.so.0")
    run("gcc", "-g", "-O2", "-o", "host", FIXTURES / "stacks/lua_host.c", "./liblua5.4.so.0",
        "-Wl,-rpath,$ORIGIN")
    same, others = compare("./liblua5.4.so.0", LUA_FUNCTIONS, ["./host", LUA_PROGRAM])
    missed_tail_calls = {"codeABRK", "jumponcond", "luaK_codeABCk", "luaK_jump", "luaK_ret",
                         "sort_comp"}
    assert same >= 0.99 and set(others) <= missed_tail_calls, (same, set(others))


def table_of(tool, *options):
    text = output(tool, "report", "--stdio", "-g", "none", "-n", "--sort", "dso,sym", *options)
    rows = re.findall(r"^ +((?:[\d.]+% +)+)(\d+) +callers +\[\.\] (\w+)\b(?!@| \(inl)", text, re.M)
    return {name: (shares.split(), hits) for shares, hits, name in rows}


def report_matches_perf(recorder, mode):
    build("gcc -O2 -fno-omit-frame-pointer")
    run(recorder, "record", "-q", "-e", "cpu-clock", "-F", "499", "--call-graph", mode,
        "-o", "perf.data", "./callers", "busy")
    for options in (["--no-children"], ["--children"]):
        ours, theirs = table_of(VARTAP, *options), table_of("perf", *options)
        assert "burn" in ours and ours["burn"] == theirs["burn"], (ours, theirs)
    for name in ("main", "busy") if mode == "dwarf" else ("main",):
        difference = float(ours[name][0][0][:-1]) - float(theirs[name][0][0][:-1])
        # Every sample has these callers, and perf's unwinder loses a few of them.
        assert ours[name][1] == theirs[name][1] and -2 < difference < 10, (ours, theirs)


def perf_shows_our_stacks(mode):
    build("gcc -O2 -fno-omit-frame-pointer")
    run(VARTAP, "record", "--call-graph", mode, "-x", "./callers", "--probe", "leaf",
        "-o", "perf.data", "./callers", "nested")
    names = output("perf", "script", "-F", "ip,sym", "--no-inline").split()[1::2]
    assert names[:7] == ["leaf", *["recurse"] * 4, "nested", "main"], names
    assert names.count("leaf") == 1, names


for build_flags in BUILDS:
    check_live(fixture_matches_gdb, build_flags)
check_live(lua_matches_gdb)
for call_graph in ("dwarf", "fp"):
    check_live(report_matches_perf, "perf", call_graph)
    check_live(report_matches_perf, VARTAP, call_graph)
    check_live(perf_shows_our_stacks, call_graph)
