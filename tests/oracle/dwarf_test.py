"""Checks the DWARF reader against llvm-dwarfdump and readelf, against
the fixtures' sources, and across encodings of one program."""
import functools
import os
import random
import re
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "lib"))
from check import ROOT, TOOLS, Skip, check, run, scratch_folder  # noqa: E402

DUMP = TOOLS / "dwarf_dump"
FIXTURES = ROOT / "fixtures/dwarf"
NUMBERS = {name: int(value, 16) for name, value in re.findall(
    r"(DW_\w+) = (0x\w+)", (ROOT / "src/dwarf/constants.h").read_text())}
RANGE = re.compile(r"\[0x(\w+), 0x(\w+)\)(?:: (\w+))?")
MASK = 2**64 - 1


def dump(*arguments):
    return run(DUMP, *arguments).stdout.splitlines()


@functools.cache
def build(compiler, flags, then=""):
    folder = Path(tempfile.mkdtemp(dir="."))
    names = ["classes.cc"] if "++" in compiler else [
        "main.c", "parts.c", "rival.c"]
    sources = [FIXTURES / name for name in names]
    options = ["-g", "-O2", *flags.split()]
    if "split" in flags:
        run(compiler, *options, "-c", *sources, cwd=folder)
        sources = [Path(name).stem + ".o" for name in names]
    run(compiler, *options, "-o", "program", *sources, cwd=folder)
    parts = [part.name for part in folder.glob("*.dwo")]
    if then.endswith("dwp"):
        run(then, "-o", "program.dwp", *parts, cwd=folder)
        for part in parts:
            (folder / part).unlink()
    elif then:
        shutil.copy(folder / "program", folder / "twin")
        run(*then.split(), "program", "twin", cwd=folder)
    return (folder / "program").resolve()


@functools.cache
def libc():
    path = run("gcc", "-print-file-name=libc.so.6").stdout.strip()
    notes = run("readelf", "-n", path).stdout
    head, tail = re.search(r"Build ID: (\w\w)(\w+)", notes).groups()
    debug = Path(f"/usr/lib/debug/.build-id/{head}/{tail}.debug")
    if not debug.exists():
        raise Skip("needs libc6-dbg")
    run("objcopy", "--decompress-debug-sections", debug, "libc.debug")
    return "libc.debug"


def same(got, want, what):
    for ours, theirs in zip(got, want):
        assert ours == theirs, f"{what}: got {ours}, want {theirs}"
    assert len(got) == len(want), f"{what}: {len(got)}, want {len(want)}"


def opcode(name):
    family = re.fullmatch(r"(DW_OP_(?:lit|reg|breg))(\d+)", name)
    if family:
        return NUMBERS[family[1] + "0"] + int(family[2])
    return NUMBERS.get(name)


def check_value(kind, ours, theirs):
    """Whether our attribute is what llvm-dwarfdump printed."""
    first = re.match(r"[^\s,:]*", theirs)[0]
    if kind == "string":
        return theirs.replace('\\"', '"') == f'"{ours}"'
    if kind == "file":
        if not theirs.startswith('"'):
            return ours == "-"
        # llvm-dwarfdump puts a relative unit folder in twice.
        return os.path.normpath(theirs[1:-1]).endswith(
            os.path.normpath(ours).lstrip("./"))
    if kind == "block":
        size, start = map(int, ours.split())
        if first.startswith("<0x"):
            return int(first[1:-1], 16) == size
        return opcode(first) in (start, None)
    if kind in ("ranges", "locations"):
        want = [(int(start, 16), int(end, 16), opcode(operation))
                for start, end, operation in RANGE.findall(theirs)
                if kind == "locations" or start != end]
        got = [re.split("[-:]", item) for item in ours.split()]
        return len(got) == len(want) and all(
            (int(g[0], 16), int(g[1], 16)) == w[:2]
            and (w[2] is None or int(g[4]) == w[2]) for g, w in zip(got, want))
    if first.startswith("DW_"):
        return NUMBERS.get(first, int(ours)) == int(ours)
    return int(ours) == (1 if first == "true" else int(first, 0) & MASK)


def check_entries(path, units):
    text = "".join(
        run("llvm-dwarfdump", "--show-form", "-c", f"--debug-info={unit}",
            path).stdout for unit, _ in units)
    ours = iter(dump("entries", path, *(unit for unit, _ in units)))
    parents = {}
    for offset, indent, tag, body in re.findall(
            r"^0x(\w+):( +)(DW_TAG_\w+)(.*?)\n\n", text + "\n\n", re.M | re.S):
        parents[len(indent)] = int(offset, 16)
        parent = parents.get(len(indent) - 2, 0)
        same([next(ours)], [f"E {int(offset, 16)} {NUMBERS[tag]} {parent}"],
             "entry")
        for attribute in re.split(r"\n +(?=DW_AT_)", body)[1:]:
            name, form, theirs = re.fullmatch(
                r"(\w+) \[(\w+)\]\s+\((.*)\)\s*", attribute, re.S).groups()
            _, our_name, our_form, kind, value = (
                next(ours).split(" ", 4) + [""])[:5]
            assert int(our_name) == NUMBERS.get(name, int(our_name)), name
            assert int(our_form) == NUMBERS[form], form
            assert check_value(kind, value, theirs), (
                f"{name} at 0x{offset}: got {value}, want {theirs}")
    assert parents and next(ours, None) is None


def check_lines(path, units):
    want = []
    for _, table in units:
        text = run("llvm-dwarfdump", f"--debug-line={table}", path).stdout
        sequences = [[]]
        for words in map(str.split, re.findall(r"^0x\w{16} .*", text, re.M)):
            flags = [int(flag in words) for flag in (
                "is_stmt", "prologue_end", "epilogue_begin", "end_sequence")]
            sequences[-1].append([int(words[0], 16), *map(int, words[1:4]),
                                  int(words[5]), *flags])
            if flags[-1]:
                sequences.append([])
        for rows in sorted(sequences[:-1]):
            want += rows if rows[0][0] < rows[-1][0] else []
    got = dump("lines", path, *(unit for unit, _ in units))
    assert want
    same([list(map(int, row.split()[:-1])) for row in got], want, "row")


def units_of(path):
    return [line.split() for line in dump("units", path)]


def fixture_matches_llvm(compiler, flags):
    path = build(compiler, flags, "")
    check_entries(path, units_of(path))
    check_lines(path, units_of(path))


def libc_matches_llvm():
    units = units_of(libc())
    sample = sorted(random.Random(1).sample(range(len(units)), 25))
    check_entries(libc(), [units[i] for i in sample])
    check_lines(libc(), [units[i] for i in sample])


def views_match_readelf(flags):
    path = build("gcc", flags)
    text = run("readelf", "-W", "--debug-dump=decodedline", path).stdout
    want = sorted((int(address, 16), int(line), int(view or 0))
                  for line, address, view in re.findall(
                      r"^\S+ +(\d+) +(0x\w+) *(\d*)", text, re.M))
    rows = [list(map(int, row.split())) for row in dump("lines", path)]
    same(sorted((r[0], r[1], r[9]) for r in rows if not r[8]), want, "view")
    assert any(view for _, _, view in want)

    text = run("readelf", "-W", "--debug-dump=loc", path).stdout
    want = {(int(a, 16), int(b, 16), int(c, 16), int(d, 16))
            for c, d, a, b in re.findall(
                r"v(\w+) v(\w+) views at \w+ for:\s+(\w+) (\w+)", text)}
    got = {(int(a, 16), int(b, 16), int(c), int(d))
           for a, b, c, d in re.findall(
               r"(\w+)-(\w+):(\d+):(\d+):", " ".join(dump("entries", path)))}
    assert want and got == want, got ^ want


C_FACTS = """\
member flags.ready: 8+1
member flags.delta: 9+13
member flags.wide: 22+40
found flags.half: 64
member tight.across: 7+30
type shapes*: struct shapes, size 112
type shapes*.text: const char *, size 8
type shapes*.fixed: char * const, size 8
type shapes*.grid: int [2][3], size 24
type shapes*.row: int (*)[3], size 8
type shapes*.callback: void (*)(int, ...), size 8
type shapes*.table: const volatile void *(*[4])(void), size 32
type shapes*.opaque*: struct opaque, size 24
type shapes*.disputed*: struct disputed, size -1
type shapes*.level: enum level, size 4, signed
type shapes*.rest: long [], size -1
search add: functions 1, globals 0, types 0
search scale_value: functions 1, globals 0, types 0
search calls: functions 0, globals 0, types 0
search hidden: functions 0, globals 1, types 0
search opaque: functions 0, globals 0, types 1
units of rival.c: 1
 add: left right sum
 main: argc argv
"""
CXX_FACTS = """\
function shop::Cart::add in classes.cc
function shop::Cart::Line::weigh in classes.cc
function shop::twice<int> in classes.cc
type shop::(anonymous namespace)::visits: int, size 4, signed
type shop::Counted::total: int, size 4, signed
type shop::cart: shop::Cart, size 32
type shop::cart.line: shop::Cart::Line, size 2
type shop::cart.field: int shop::Counted::*, size 8
member shop::cart.Shared: 0+0 virtual
found shop::cart.count: 64
found shop::cart.id: 0 virtual
search twice: functions 1, globals 0, types 0
search total: functions 0, globals 1, types 0
search Line: functions 0, globals 0, types 1
"""


@functools.cache
def reads_the_source(compiler, flags, then=""):
    path = build(compiler, flags, then)
    summary = dump("summary", path)
    text = "\n".join(summary).replace("long int", "long")
    for fact in (CXX_FACTS if "++" in compiler else C_FACTS).splitlines():
        assert fact in text, f"missing: {fact}"
    dump("names", path, 100)
    return summary


def reads_as_plain(compiler, version, flags, then=""):
    """The encoding changes nothing that a caller sees."""
    def normal(line):
        if compiler == "gcc" and version == 4 and SPLIT in flags:
            # There gcc writes wrong lengths for ranges that start in a call.
            line = re.sub(r"^(location \S+ \S+ \S+) .*", r"\1", line)
        # A split unit's DW_OP_addrx stands for DW_OP_addr.
        return re.sub(r":(161|251)\b", ":3", line)

    got = reads_the_source(compiler, f"-gdwarf-{version} {flags}", then)
    want = reads_the_source(compiler, f"-gdwarf-{version}")
    same(sorted(set(map(normal, got))), sorted(set(map(normal, want))),
         "summary")


def names_match_a_walk(compiler, flags, then=""):
    assert any(line.startswith("add: ")
               for line in dump("names", build(compiler, flags, then), 100))


def libc_names_match_a_walk():
    assert len(dump("names", libc(), 16)) >= 16


def reads_rust():
    run("rustc", "-g", "-O", "-o", "generic", FIXTURES / "generic.rs")
    assert len(dump("names", "generic", 12)) >= 10
    check_entries("generic", units_of("generic")[:1])
    check_lines("generic", units_of("generic")[:1])


def reads_go():
    run("go", "build", "-ldflags=-compressdwarf=false", "-o", "inlined",
        FIXTURES / "inlined.go")
    assert len(dump("names", "inlined", 24)) >= 24
    check_entries("inlined", units_of("inlined")[:3])
    check_lines("inlined", units_of("inlined")[:3])


def dropped_code_is_ignored(linker, version):
    path = build("gcc", f"-gdwarf-{version} -ffunction-sections "
                 f"-Wl,--gc-sections -fuse-ld={linker}")
    text = "\n".join(dump("summary", path))
    assert "function main" in text and "dropped: functions 0" in text
    assert "within dropped" not in text
    assert min(int(row.split()[0]) for row in dump("lines", path)) > 0x400


def a_missing_file_is_named(flags, then, name):
    path = build("gcc", flags + " -DMISSING", then)
    (path.parent / name).unlink()
    assert name in run(DUMP, "summary", path, status=1).stderr


def survives_damage(compiler, flags, then=""):
    done = run(DUMP, "mutate", build(compiler, flags, then), 50)
    assert "damaged" in done.stderr


SPLIT = "-gsplit-dwarf"
TYPES = "-fdebug-types-section"
TESTS = [
    *((test, compiler, f"-gdwarf-{version}")
      for test in (fixture_matches_llvm, reads_the_source)
      for compiler in ("gcc", "clang") for version in (2, 3, 4, 5)),
    *((fixture_matches_llvm, compiler, "-gdwarf-5" + flags)
      for compiler, flags in (("g++", ""), ("clang++", ""), ("gcc", " -flto"),
                              ("clang", " -gdwarf64"))),
    (libc_matches_llvm,),
    (views_match_readelf, "-gdwarf-4"),
    (views_match_readelf, "-gdwarf-5"),
    *((reads_as_plain, compiler, version, flags)
      for compiler in ("gcc", "clang") for version in (4, 5)
      for flags in ("-gdwarf64", SPLIT)),
    *((reads_as_plain, compiler, version, flags)
      for compiler in ("g++", "clang++") for version in (4, 5)
      for flags in (TYPES, f"{TYPES} {SPLIT}")),
    (reads_as_plain, "gcc", 4, SPLIT, "dwp"),
    (reads_as_plain, "g++", 4, f"{SPLIT} {TYPES}", "dwp"),
    (reads_as_plain, "clang", 5, SPLIT, "llvm-dwp"),
    (reads_as_plain, "clang++", 5, f"{SPLIT} {TYPES}", "llvm-dwp"),
    *((reads_as_plain, compiler, 5, "", then) for compiler in ("gcc", "g++")
      for then in ("dwz", "dwz -m common", "dwz -5 -m common")),
    (names_match_a_walk, "gcc", "-gdwarf-5 -flto"),
    (names_match_a_walk, "gcc", "-flto", "dwz -m common"),
    (names_match_a_walk, "g++", "-flto"),
    (names_match_a_walk, "clang", "-flto -fuse-ld=lld"),
    (libc_names_match_a_walk,),
    (reads_rust,),
    (reads_go,),
    *((dropped_code_is_ignored, linker, version)
      for linker in ("bfd", "lld") for version in (4, 5)),
    (a_missing_file_is_named, SPLIT, "", "parts.dwo"),
    (a_missing_file_is_named, "", "dwz -m common", "common"),
    (survives_damage, "gcc", "-gdwarf-4"),
    (survives_damage, "clang", "-gdwarf-5"),
    (survives_damage, "g++", f"-gdwarf-5 {TYPES}"),
    (survives_damage, "gcc", "-gdwarf-5", "dwz -m common"),
]


with scratch_folder():
    for row in TESTS:
        check(*row)
