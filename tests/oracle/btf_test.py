"""The running kernel's parameters and members against bpftool. It sets no probe."""
import collections
import json
import platform
import random
import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "lib"))
from check import VARTAP, Skip, check_live, run  # noqa: E402

BTF = Path("/sys/kernel/btf/vmlinux")
REGISTERS = {"x86_64": "di si dx cx r8 r9", "aarch64": "x0 x1 x2 x3 x4 x5 x6 x7"}
QUALIFIERS = ("TYPEDEF", "CONST", "VOLATILE", "RESTRICT", "TYPE_TAG")


def kernel_functions():
    """The letters of each function's symbols, by name."""
    letters = collections.defaultdict(str)
    for line in Path("/proc/kallsyms").read_text().splitlines():
        address, letter, name = line.split()[:3]
        if int(address, 16) and letter in "tTwW" and not name.startswith(("__cfi_", "__pfx_")):
            letters[name.split(".")[0]] += letter
    if not letters or not BTF.exists():
        raise Skip("needs root, and a kernel with BTF")
    return letters


def peel(types, number):
    while number and types[number]["kind"] in QUALIFIERS:
        number = types[number]["type_id"]
    return types.get(number, {"kind": "VOID"})


def member_case(types, function, chance):
    """A spec for one member of one parameter, and the fetch that reads it; or None."""
    prototype = types[function["type_id"]]
    registers = REGISTERS[platform.machine()].split()
    if peel(types, prototype["ret_type_id"])["kind"] in ("STRUCT", "UNION"):
        return None
    for parameter, register in zip(prototype["params"], registers):
        pointer = peel(types, parameter["type_id"])
        if pointer["kind"] != "PTR":
            return None
        members = [member for member in peel(types, pointer["type_id"]).get("members", [])
                   if peel(types, member["type_id"])["kind"] == "INT" and member["name"] != "(anon)"
                   and peel(types, member["type_id"])["size"] <= 8]
        if members and chance.random() < 0.6:
            member = chance.choice(members)
            spec = f"{function['name']} v={parameter['name']}->{member['name']}"
            size = peel(types, member["type_id"])["size"] * 8
            return spec, (register, member["bits_offset"], member.get("bitfield_size", size))
    return None


def bits_read(line):
    found = re.search(r" v(?:_raw)?=\+(\d+)\(%(\w+)\):(?:[sux](\d+)|b(\d+)@(\d+)/\d+)$", line)
    assert found, line
    offset, register, size, width, shift = found.groups()
    return register, int(offset) * 8 + int(shift or 0), int(size or width)


def members_lie_where_bpftool_says():
    letters = kernel_functions()
    dump = json.loads(run("bpftool", "-j", "btf", "dump", "file", BTF).stdout)["types"]
    types = {entry["id"]: entry for entry in dump}
    functions = [entry for entry in dump if entry["kind"] == "FUNC"]
    counts = collections.Counter(entry["name"] for entry in functions)
    chance = random.Random(1)
    cases = [member_case(types, function, chance) for function in chance.sample(functions, 3000)
             if letters[function["name"]] == "T" and counts[function["name"]] == 1]
    cases = [case for case in cases if case][:200]
    assert len(cases) > 100, len(cases)
    lines = run(VARTAP, "probe", *(f"-D{spec}" for spec, _ in cases)).stdout.splitlines()
    assert len(lines) == len(cases), len(lines)
    for line, (spec, wanted) in zip(lines, cases):
        assert line.startswith(f"p:probe/{spec.split()[0][:50]}"), (spec, line)
        assert bits_read(line) == wanted, (spec, line, wanted)


def a_shared_name_gets_no_prototype():
    letters = kernel_functions()
    name = max(sorted(letters), key=lambda name: len(letters[name]) * name.endswith("_show"))
    lines = run(VARTAP, "probe", "-D", f"{name} $arg1").stdout.splitlines()
    assert len({line.split()[1] for line in lines}) == len(lines) > 1, lines
    assert "BTF does not say which" in run(VARTAP, "probe", "-D", f"{name} buf", status=1).stderr


def what_the_kernel_cannot_give_is_refused():
    kernel_functions()
    for arguments, status, text in [
        (["-D", "vfs_read+4"], 1, "--vmlinux"),
        (["-L", "vfs_read"], 1, "--vmlinux"),
        (["-D", "*"], 1, "the limit is 128"),
        (["-k", VARTAP, "-D", "vfs_read"], 1, "is not the running kernel"),
        (["--export", "-", "vfs_read"], 2, "no plan can hold it"),
    ]:
        assert text in run(VARTAP, "probe", *arguments, status=status).stderr, arguments


def a_file_called_kernel_comes_first():
    kernel_functions()
    assert run(VARTAP, "probe", "-x", "kernel", "-F", "vfs_read").stdout == "vfs_read\n"
    Path("kernel").write_bytes(VARTAP.read_bytes())
    assert run(VARTAP, "probe", "-x", "kernel", "-F", "vfs_read|main").stdout == "main\n"
    assert run(VARTAP, "probe", "-x", "[kernel]", "-F", "vfs_read").stdout == "vfs_read\n"


check_live(members_lie_where_bpftool_says)
check_live(a_shared_name_gets_no_prototype)
check_live(what_the_kernel_cannot_give_is_refused)
check_live(a_file_called_kernel_comes_first)
