"""Compares the ELF, symbol, marker, library and call frame readers with readelf and ld.so."""
import functools
import os
import re
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "lib"))
from check import ROOT, TOOLS, check, output, run, scratch_folder  # noqa: E402

DUMP = TOOLS / "elf_dump"
FIXTURES = ROOT / "fixtures"
LIBC = "/lib/x86_64-linux-gnu/libc.so.6"
X86_REGS = "rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip".split()
REGS = {"sp": 31, **{f"x{n}": n for n in range(31)}, **{r: n for n, r in enumerate(X86_REGS)}}

SAMPLE = f"gcc -g -O2 {FIXTURES}/elf/sample.c"
ARM64 = f"clang --target=aarch64-linux-gnu -g -O1 {FIXTURES}/elf/plain.c"
LAYOUTS = {"pie": "-pie", "fixed": "-fno-pie -no-pie", "static": "-static",
           "static-pie": "-static-pie", "shared": "-fPIC -shared -Wl,-soname,libsample.so.1"}
LINKED = {f"{linker}-{layout}": f"{SAMPLE} -fuse-ld={linker} {flags}"
          for linker in ("bfd", "gold", "lld") for layout, flags in LAYOUTS.items()
          if (linker, layout) != ("gold", "static-pie")}
LINKED["arm64-shared"] = (f"{ARM64} -fPIC -shared -nostdlib -fuse-ld=lld "
                          "-mbranch-protection=pac-ret+b-key")
LINKED["go"] = f"go build -o go {FIXTURES}/elf/hello.go"
RECIPES = {
    **LINKED,
    "rules": f"gcc -shared -nostdlib {FIXTURES}/elf/frame_rules.s",
    "debug-frame": f"{SAMPLE} -fno-asynchronous-unwind-tables -gz",
    "no-table": f"{SAMPLE} -Wl,--no-eh-frame-hdr",
    "sysv-hash": f"{SAMPLE} -fPIC -shared -Wl,--hash-style=sysv",
    "packed": f"{SAMPLE} -Wl,-z,pack-relative-relocs",
    "x86.o": f"{SAMPLE} -c",
    "arm64.o": f"{ARM64} -c",
}


def dump(*arguments, **options):
    return output(DUMP, *arguments, **options).splitlines()


def readelf(*arguments):
    return subprocess.run(["readelf", "-W", "-wN", *arguments], capture_output=True,
                          text=True).stdout


@functools.cache
def built(name):
    if name == "libc":
        return LIBC
    cache = {**os.environ, "GOCACHE": str(ROOT / "build/fixtures/go")}
    run(*RECIPES[name].split(), *([] if name == "go" else ["-o", name]), env=cache)
    return name


def same(got, wanted):
    got, wanted = list(got), list(wanted)
    assert got == wanted, (len(got), len(wanted),
                           [pair for pair in zip(got, wanted) if pair[0] != pair[1]][:3])


def bare(*numbers):
    return " ".join(f"{int(number, 16):x}" for number in numbers)


def first(pattern, text):
    found = re.search(pattern, text)
    return found[1] if found else "-"


def debug_file_of(path):
    build_id = first(r"Build ID: (\w+)", readelf("-n", path))
    return f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"


def compare_headers(path, is_library):
    text = readelf("-lSdn", path)
    wanted = ["segment " + bare(*row) for row in
              re.findall(r"^  \S+ +0x(\w+) 0x(\w+) 0x\w+ 0x(\w+) 0x(\w+)", text, re.M)]
    wanted += [f"section {name} {bare(*row)}" for name, *row in
               re.findall(r"^  \[ *[1-9]\d*\] (\S+) .*? (\w{16}) (\w+) (\w+)", text, re.M)]
    wanted += ["needed " + name for name in re.findall(r"Shared library: \[(.*)\]", text)]
    wanted += ["id " + first(r"Build ID: (\w+)", text),
               "soname " + first(r"soname: \[(.*)\]", text),
               "interpreter " + first(r"interpreter: (/.*)\]", text), f"library {is_library:d}"]
    same(dump("headers", path), wanted)


def headers(name):
    compare_headers(built(name), name == "libc" or name.endswith("shared"))


def readelf_symbols(*paths):
    """Maps (name, version, address, size) to whether it is exported."""
    found = {}
    for line in "".join(readelf("-s", path) for path in paths).splitlines():
        if line.startswith("Symbol table"):
            is_exported = ".dynsym" in line
        row = re.match(r" *\d+: (\w+) +(\w+) (<OS specific>: 10|\w+) +\w+ +\w+ +(\w+) "
                       r"(.+?)( \(\d+\))?$", line)
        if not row or row[3] in ("FILE", "SECTION") or row[4] == "UND":
            continue
        if re.match(r"\$[xd]", row[5]):  # arm64's marks for code and data
            continue
        name, _, version = row[5].partition("@")
        version = version[1:] if version[:1] == "@" else version and "@" + version
        if row[6]:  # a copy of a library's variable
            version = version[1:]
        if is_exported and row[4] == "ABS" and re.fullmatch(r"GLIBC_.*", name):
            version = name
        key = (name, bare(row[1]), str(int(row[2], 0)))
        versions = found.setdefault(key, {})
        if is_exported or not versions:
            versions[version or "-"] = is_exported
    return sorted((name, version, address, size, f"{is_exported:d}")
                  for (name, address, size), versions in found.items()
                  for version, is_exported in versions.items())


def our_symbols(path):
    return [line.split("\t") for line in dump("symbols", path)]


def symbols(name):
    path = built(name)
    wanted = readelf_symbols(path, *([debug_file_of(path)] if name == "libc" else []))
    assert wanted
    same(sorted((*row[:4], row[5]) for row in our_symbols(path)), wanted)


def symbol_kinds_and_sources(name):
    rows = {row[0].split(".")[0]: row for row in our_symbols(built(name))}
    same([rows[n][4] for n in ("main", "fill", "levels", "calls")], "FFDT")
    same([rows[n][6] for n in ("fill", "main")], ["sample.c", "-"])
    same([rows[n][7] for n in ("main", "levels")], ["main", "levels"])


def best_known_names():
    rows = {row[0]: row for row in our_symbols(LIBC)}
    for alias, name in (("__GI___libc_malloc", "malloc"), ("cfree", "free"), ("index", "strchr"),
                        ("__libc_write", "write"), ("_IO_puts", "puts")):
        same(rows[alias][7:], [name, name])
    assert rows["strchr"][4] == "I"


def relocations(name):
    text = readelf("-r", built(name))
    wanted = []
    for slot, info, rest in re.findall(r"^(\w{16}) +(\w{16}) R_\w+ +(.*)$", text, re.M):
        symbol = first(r" ([^ @]+)\S* \+ ", rest)
        wanted.append(f"{bare(slot, info[8:])} {symbol} {bare(rest.split()[-1])}")
    packed = [bare(slot) for slot in re.findall(r"^(\w{16})$", text, re.M)]
    assert packed or name != "packed"
    rows = [line.split() for line in dump("relocs", built(name))]
    same([row[0] for row in rows if row[0] in packed and row[4] == "4"], packed)
    same(sorted(" ".join(row[:4]) for row in rows if row[0] not in packed), sorted(wanted))


def markers(name):
    wanted = [f"{provider} {marker} {bare(site, semaphore)} {arguments}"
              for provider, marker, site, semaphore, arguments in re.findall(
                  r"Provider: (\S+)\s+Name: (\S+)\s+Location: (\w+), Base: \w+, "
                  r"Semaphore: (\w+)\s+Arguments: (.*)", readelf("-n", built(name)))]
    assert wanted
    same(dump("markers", built(name)), wanted)


def prelinked_markers_move_with_their_base():
    run("objcopy", "--change-section-vma", ".stapsdt.base+16", built("bfd-pie"), "moved")
    before, after = (dump("markers", path)[0].split() for path in ("bfd-pie", "moved"))
    same([int(a, 16) - int(b, 16) for a, b in zip(after[2:4], before[2:4])], [16, 16])


def rules_text(columns, cells, return_reg):
    cfa = re.sub(r"^\w+(?=[-+])", lambda name: f"r{REGS[name[0]]}", cells[0])
    regs = [return_reg if name == "ra" else REGS.get(name) for name in columns]
    rules = sorted((reg, cell) for reg, cell in zip(regs, cells[1:])
                   if reg is not None and cell not in "us")
    return " ".join([cfa] + [f"{reg}={cell}" for reg, cell in rules])


def readelf_rows(path):
    """Yields (start, end, function start, function end, rules) for each row."""
    cies = {}
    for block in readelf("--debug-dump=frames-interp", path).split("\n\n"):
        head, *lines = re.sub(r" \(\w+\)", "", block).strip().splitlines() or [""]
        columns = lines[0].split()[2:] if lines else []
        rows = [line.split() for line in lines[1:]]
        cie = re.match(r"(\w+) .* CIE .* ra=(\d+)", head)
        fde = re.search(r"FDE cie=(\w+) pc=(\w+)\.\.(\w+)", head)
        if cie:
            cies[cie[1]] = (int(cie[2]), rows and rules_text(columns, rows[0][1:], int(cie[2])))
        if not fde or not int(fde[2], 16):
            continue
        return_reg, initial = cies[fde[1]]
        low, high = int(fde[2], 16), int(fde[3], 16)
        table = [(int(row[0], 16), rules_text(columns, row[1:], return_reg)) for row in rows]
        table = table or [(low, initial)]
        for (start, rules), (end, _) in zip(table, table[1:] + [(high, "")]):
            if start < min(end, high):
                yield start, min(end, high), low, high, rules


def our_rows(path, addresses):
    return [line.split(" ", 7)
            for line in dump("frames", path, input="".join(f"{a:x}\n" for a in addresses))]


def joined(rows):
    """Go's linker repeats a function's last row, and on arm64 spells out that sp is the CFA."""
    result = []
    for row in ((*row[:4], row[4].removesuffix(" 31=v+0")) for row in rows):
        result.append((result.pop()[0], *row[1:]) if result and result[-1][2:] == row[2:] else row)
    return result


def compare_frames(path, oracle_path):
    rows = list(readelf_rows(oracle_path))
    if ".gopclntab" in readelf("-S", oracle_path):
        rows = joined(rows)
    assert rows
    for address in (lambda row: row[0]), (lambda row: row[1] - 1):
        same([(*(int(n, 16) for n in row[:4]), row[7]) if row[1:] else row
              for row in our_rows(path, map(address, rows))], rows)
    same(our_rows(path, [0, max(row[3] for row in rows)]), [["none"]] * 2)


def frames(name):
    compare_frames(built(name), built(name))


def frames_from_a_debug_file():
    run("objcopy", "--only-keep-debug", built("debug-frame"), "frames.debug")
    run("objcopy", "-S", "--add-gnu-debuglink=frames.debug", "debug-frame", "frames")
    compare_frames("./frames", "debug-frame")


def stripped_go(architecture):
    """The function table gives every symbol and call frame that stripping took away."""
    run("go", "build", "-o", "whole", FIXTURES / "places/quarry.go",
        env={**os.environ, "GOCACHE": str(ROOT / "build/fixtures/go"), "GOARCH": architecture})
    strip = "aarch64-linux-gnu-strip" if architecture == "arm64" else "strip"
    run(strip, "-o", "stripped", "whole")
    wanted, found = ({(row[0].removesuffix(".abi0"), row[2]) for row in our_symbols(path)}
                     for path in ("whole", "stripped"))
    starts = {f"{row[2]:x}" for row in readelf_rows("whole")}
    assert len(starts) > 500 and starts <= {address for _, address in found}
    assert len(found - wanted) < 10, found - wanted  # the table spells a few names differently
    compare_frames("stripped", "whole")


def augmentations():
    address = {row[0]: int(row[2], 16) for row in our_symbols(built("rules"))}
    same(our_rows("rules", [address["rules"]])[0][4:7], ["1", "0", f"{address['table']:x}"])
    walk = next(int(row[2], 16) for row in our_symbols(built("arm64-shared")) if row[0] == "walk")
    rows = our_rows("arm64-shared", range(walk, walk + 40, 4))
    assert rows[0][4:7] == ["0", "0", "0"]
    saving = [row[5] for row in rows if "30=c" in row[7]]
    assert saving and set(saving) == {"1"}


def no_section_headers(name):
    path = built(name)
    image = bytearray(Path(path).read_bytes())
    image[40:48], image[60:64] = bytes(8), bytes(4)
    Path("headless").write_bytes(image)
    exported = [[row[:6] for row in our_symbols(p) if row[5] == "1"] for p in ("headless", path)]
    assert exported[1]
    same(*([row[:4] for row in rows] for rows in exported))
    same(dump("relocs", "headless"), dump("relocs", path))
    same(dump("headers", "headless")[-4:], dump("headers", path)[-4:])
    compare_frames("headless", path)


def addresses(name):
    """The program says where main runs, and how the kernel mapped it."""
    main, *maps = output("./" + built(name), "maps").splitlines()
    start, offset = next((int(row[0].split("-")[0], 16), int(row[2], 16))
                         for row in map(str.split, maps) if row[1] == "r-xp" and name in row[-1])
    vaddr = next(int(row[2], 16) for row in readelf_symbols(name) if row[0] == "main")
    running = int(main, 16)
    same(dump("address", name, input=f"{vaddr:x} {start:x} {offset:x}"),
         [f"{running - start + offset:x} {vaddr:x} {running - vaddr:x}"])


def extended_section_count():
    Path("many.s").write_text("".join(f'.section .s{n},"a"\n.byte 1\n' for n in range(65300)))
    run("as", "-o", "many.o", "many.s")
    names = [line.split()[1] for line in dump("headers", "many.o") if line.startswith("section")]
    same(names[3:-1], [f".s{n}" for n in range(65300)])


def compare_contents(path, oracle_path, *options):
    for section in ".debug_info", ".debug_line", ".debug_abbrev":
        text = readelf(*options, section, oracle_path)
        wanted = bytes.fromhex("".join(re.findall(r"^  0x\w+ (.{35})", text, re.M)))
        assert wanted and output(DUMP, "section", path, section, text=False) == wanted, section


def compressed(method):
    run("objcopy", "--compress-debug-sections=" + method, built("go"), "squeezed")
    assert re.search(r"\.zdebug_info|\.debug_info .* C ", readelf("-S", "squeezed"))
    run("objcopy", "--decompress-debug-sections", "go", "loose")
    compare_contents("squeezed", "loose", "-x")


def relocated(name):
    compare_contents(built(name), name, "-R")
    run("llvm-objcopy", "--compress-debug-sections", name, "squeezed.o")
    compare_contents("squeezed.o", name, "-R")


def libraries(search, variable):
    for folder in "near", "far":
        os.makedirs(folder, exist_ok=True)
        for name, needs in ("inner", ["-lm"]), ("outer", ["-Lnear", "-linner"]):
            run("gcc", "-shared", "-fPIC", FIXTURES / "elf/plain.c", "-Wl,--no-as-needed", *needs,
                "-o", f"{folder}/lib{name}.so")
    run(*SAMPLE.split(), "-o", "host", "-Lnear", "-louter", "-Wl,-rpath-link,near",
        f"-Wl,--no-as-needed,-louter,--{search}-new-dtags,-rpath,${{ORIGIN}}/near")
    env = {"ASAN_OPTIONS": "verify_asan_link_order=0", **dict([variable.split("=")])}
    loaded = output("./host", env={**env, "LD_TRACE_LOADED_OBJECTS": "1"})
    wanted = re.findall(r"(\S*/\S+) \(0x", loaded)
    same(map(os.path.realpath, dump("needed", "host", env=env)), map(os.path.realpath, wanted))


def damage_is_survived(name):
    path = built(name)
    if name == "x86.o":
        run("objcopy", "--compress-debug-sections=zstd", name, path := "spoilt.o")
    done = subprocess.run([DUMP, "mutate", path, "1500"], stdout=subprocess.DEVNULL,
                          stderr=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stderr[:2000]
    opened, refused = map(int, done.stderr.split())
    assert opened > 750 and refused > 150


def main():
    native = [name for name in LINKED if name not in ("go", "arm64-shared")]
    for test, names in (
        (headers, [*LINKED, "libc", "x86.o"]),
        (symbols, [*LINKED, "libc"]),
        (symbol_kinds_and_sources, ["bfd-pie", "gold-fixed", "lld-shared"]),
        (relocations, [*native, "arm64-shared", "libc", "packed"]),
        (markers, native),
        (frames, [*LINKED, "libc", "rules", "debug-frame", "no-table"]),
        (no_section_headers, ["bfd-shared", "gold-shared", "lld-shared", "sysv-hash", "libc"]),
        (compressed, ["zlib", "zlib-gnu", "zstd"]),
        (stripped_go, ["amd64", "arm64"]),
        (relocated, ["x86.o", "arm64.o"]),
        (damage_is_survived, ["lld-pie", "debug-frame", "no-table", "arm64-shared", "x86.o"]),
    ):
        for name in names:
            check(test, name)
    for test in (best_known_names, prelinked_markers_move_with_their_base, augmentations,
                 frames_from_a_debug_file, extended_section_count):
        check(test)
    for name in "bfd-pie", "gold-fixed", "lld-pie", "lld-static-pie":
        check(addresses, name)
    for search in "enable", "disable":
        check(libraries, search, "LD_LIBRARY_PATH=/nowhere:far")
    check(libraries, "disable", "LD_PRELOAD=libresolv.so.2")


with scratch_folder():
    main()
