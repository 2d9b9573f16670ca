"""Compares the instruction decoders with objdump, on real libraries and on random bytes."""
import collections
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile

NO_REG = 255
WORD = 2**64 - 1
Insn = collections.namedtuple(
    "Insn", "kind length target written writes_memory store_size stored_reg known base offset")


def differences(**pairs):
    return [f"{name} is {got}, not {want}" for name, (got, want) in pairs.items() if got != want]


def unwritten(insn, regs, names):
    return [f"{name} is not written" for name in names
            if name in regs and not insn.written >> regs[name] & 1]


class X86:
    name = "x86_64"
    objdump = ["x86_64-linux-gnu-objdump", "-M", "intel,intel64", "--insn-width=15"]
    machine = "i386:x86-64"
    regs = {name: number for number, names in enumerate(
        [[f"r{c}x", f"e{c}x", f"{c}x", f"{c}l", f"{c}h"] for c in "adcb"]
        + [[f"r{r}", f"e{r}", r, f"{r}l"] for r in ("si", "di", "bp", "sp")]
        + [[f"r{n}{part}" for part in ("", "d", "w", "b")] for n in range(8, 16)])
        for name in names}
    sizes = dict(BYTE=1, WORD=2, DWORD=4, QWORD=8, TBYTE=10, XMMWORD=16, YMMWORD=32, ZMMWORD=64)
    prefixes = re.compile(r"((rep\w*|bnd|notrack|lock|data16|addr32|[c-gs]s|rex[.\w]*|xacquire"
                          r"|xrelease|\{\w+\})( +|$))*")
    kinds = [(re.compile(pattern), kind) for pattern, kind in [
        (r"jmp +(0x)?[0-9a-f]+\b", "jump"), (r"jmp", "indirect-jump"),
        (r"call +(0x)?[0-9a-f]+\b", "call"), (r"call", "indirect-call"),
        (r"j|loop|xbegin", "branch"), (r"i?ret", "return"), (r"ud\d|hlt|int[13]", "trap"),
        (r"nop|endbr|xchg +ax,ax", "nop"), (r"", "plain")]]
    undefined = re.compile(r"^\.|[({]bad|bad[)}]")
    # objdump lets these pass, though no processor does.
    prefixed_vex = re.compile(r"(6[4-7]|f[023])*(4.|66|f[023])(6[457])*(c4|c5|62|8f.[89a])")
    only_reads = re.compile(
        r"(cmp|cmps|test|bt|push|pushw|i?div|i?mul|nop|jmp|prefetch\w*|v?ldmxcsr|cldemote|scas"
        r"|fi?(ld|add|mul|sub|div|com)\w*|fbld|frstor\w*|xlat|inv\w+|aes\w+wide\w+)$")
    memory = re.compile(r"\[(\w+)([-+]0x\w+)?\]")

    @staticmethod
    def encoding(dump):
        return dump.replace(" ", "")

    @classmethod
    def check(cls, address, code, text, insn):
        text = text[cls.prefixes.match(text).end():]
        if not text or cls.undefined.search(text) or cls.prefixed_vex.match(code):
            return []
        if insn is None:
            return ["not decoded"]
        if text.startswith("f") and code.startswith("9b"):  # objdump joins fwait to the next
            return differences(length=(insn.length, 1))
        mnemonic, _, rest = text.split("#")[0].partition(" ")
        operands = rest.strip().split(",")
        kind = next(kind for pattern, kind in cls.kinds if pattern.match(text))
        if kind == "nop" and re.search("0f1[89a-e]", code) and not text.startswith("endbr"):
            kind = insn.kind  # reserved for future hints
        faults = differences(length=(insn.length, len(code) // 2), kind=(insn.kind, kind))
        if kind in ("jump", "branch", "call"):
            return faults + differences(target=(insn.target, int(rest.split()[0], 16)))
        if not cls.only_reads.match(mnemonic) or mnemonic == "imul" and len(operands) > 1:
            faults += cls.check_destination(mnemonic, operands, kind, insn)
        found = cls.memory.search(rest)
        if found and insn.known and not mnemonic.startswith(("push", "pop")):
            base, offset = cls.regs.get(found[1], NO_REG), int(found[2] or "0", 16)
            offset += address + insn.length if found[1] == "rip" else 0
            faults += differences(base=(insn.base, base),
                                  offset=(insn.offset & WORD, offset & WORD))
        return faults

    @classmethod
    def check_destination(cls, mnemonic, operands, kind, insn):
        if kind == "nop":
            return []
        both = mnemonic in ("xchg", "xadd", "mulx")
        faults = unwritten(insn, cls.regs, operands[:1 + both])
        if "[" in operands[0] or ":" in operands[0]:
            size = cls.sizes.get(operands[0].split()[0])
            faults += differences(writes_memory=(insn.writes_memory, 1))
            if size and (insn.store_size or mnemonic == "mov"):
                faults += differences(store_size=(insn.store_size, size))
            if mnemonic == "mov":
                source = NO_REG if operands[1].endswith("h") else cls.regs.get(operands[1], NO_REG)
                faults += differences(stored_reg=(insn.stored_reg, source))
        elif mnemonic in ("mov", "lea", "movzx", "movsx", "add") and operands[0] in cls.regs \
                and not re.fullmatch(r"[cd]r\d+", operands[1]):
            faults += differences(written=(insn.written, 1 << cls.regs[operands[0]]),
                                  writes_memory=(insn.writes_memory, 0))
        return faults

    @staticmethod
    def noise(rng):
        """A random start, then enough nops for objdump to fall into step again."""
        def byte():
            return rng.randrange(256)
        legacy = rng.choice([b"", b"", b"\x66", b"\xf2", b"\xf3", b"\x67", b"\x64"])
        legacy += rng.choice([b"", bytes([0x40 + rng.randrange(16)])])
        start = rng.choice([
            legacy, legacy, legacy + b"\x0f", legacy + b"\x0f", legacy + b"\x0f\x38",
            legacy + b"\x0f\x3a", bytes([0xc5, byte() | 0x78]),
            bytes([0xc4, byte() & 0xe3, byte() | 0x78]),
            bytes([0x8f, byte() & 0xe3 | 8, byte() & 0x84 | 0x78]),
            bytes([0x62, byte() & 0xf7, byte() | 0x7c, byte() & 0x61 | 8])])
        return (start + rng.randbytes(8)).ljust(24, b"\x90")


class Arm64:
    name = "aarch64"
    objdump = ["aarch64-linux-gnu-objdump"]
    machine = "aarch64"
    regs = {f"{width}{n}": n for width in "xw" for n in range(31)} | {"sp": 31, "wsp": 31}
    sizes = dict(b=1, h=2, s=4, w=4, d=8, x=8, q=16)
    kinds = [(re.compile(pattern), kind) for pattern, kind in [
        (r"b$", "jump"), (r"bl$", "call"), (r"bc?\.|[ct]bn?z$", "branch"),
        (r"br(a[ab]z?)?$", "indirect-jump"), (r"blr", "indirect-call"), (r"e?ret", "return"),
        (r"(brk|hlt|udf)$", "trap"), (r"(nop|bti)$", "nop"), (r"", "plain")]]
    only_reads = re.compile(r"st|c?cm[pn]|tst|rmif|setf|cterm|br|ret|ld(add|clr|eor|set|[su]m)")
    memory = re.compile(r"\[(\w+)(?:, #(-?\d+))?\](!|, )?")

    @staticmethod
    def encoding(dump):
        return bytes.fromhex(dump)[::-1].hex()

    @classmethod
    def check(cls, _address, _code, text, insn):
        if text.startswith("."):
            return []
        mnemonic, _, rest = text.split("//")[0].strip().partition("\t")
        operands = rest.split(", ")
        kind = next(kind for pattern, kind in cls.kinds if pattern.match(mnemonic))
        faults = differences(kind=(insn.kind, kind))
        if kind in ("jump", "branch", "call"):
            target = re.search(r"(\w+)( <.*)?$", rest)[1]
            return faults + differences(target=(insn.target, int(target, 16)))
        if not cls.only_reads.match(mnemonic) or re.match("stl?x", mnemonic):
            both = re.match("ld(a?x|n)?p", mnemonic) is not None
            faults += unwritten(insn, cls.regs, operands[:1 + both])
        if mnemonic.startswith("st"):
            faults += differences(writes_memory=(insn.writes_memory, 1))
        if re.fullmatch("stu?r[bh]?|stp", mnemonic) and operands[0][0] in cls.sizes:
            size = cls.sizes.get(mnemonic[-1], cls.sizes[operands[0][0]])
            faults += differences(store_size=(insn.store_size, size << (mnemonic == "stp")),
                                  stored_reg=(insn.stored_reg, cls.regs.get(operands[0], NO_REG)))
        found = cls.memory.search(rest)
        if found and found[1] in cls.regs:
            faults += unwritten(insn, cls.regs, [found[1]] if found[3] else [])
            if insn.known:
                faults += differences(base=(insn.base, cls.regs[found[1]]),
                                      offset=(insn.offset, int(found[2] or 0)))
        return faults

    @staticmethod
    def noise(rng):
        return rng.randbytes(4)


def listing(arch, arguments):
    """Maps each distinct encoding to its first address and its text."""
    output = subprocess.check_output(arch.objdump + arguments, text=True)
    distinct = {}
    for line in output.splitlines():
        columns = line.split("\t", 2)
        if len(columns) == 3 and columns[1] not in distinct:
            distinct[columns[1]] = columns
    return [(int(address[:-1], 16), arch.encoding(dump), text)
            for address, dump, text in distinct.values()]


def compare(name, arch, rows):
    # Bytes follow each instruction, so that the input's end does not give its length away.
    request = "".join(f"{address:x} {code}9090909090909090\n" for address, code, _ in rows)
    answers = subprocess.check_output(["build/tests/lib/tools/insn_dump", arch.name],
                                      input=request, text=True).splitlines()
    faults = [] if len(answers) == len(rows) > 10000 else ["too few instructions"]
    for (address, code, text), answer in zip(rows, answers):
        kind, *numbers = answer.split()
        insn = Insn(kind, *map(int, numbers)) if numbers else None
        for fault in arch.check(address, code, text, insn):
            faults.append(f"{address:x} {code} {text}: {fault}")
    print(f"FAIL {name}: {len(faults)} differences" if faults else f"ok {name}: {len(rows)} forms")
    for fault in faults[:30]:
        print("  " + fault)
    return not faults


def library_rows(arch, path):
    return listing(arch, ["-d", path])


def noise_rows(arch, count):
    rng = random.Random(1)
    samples = [arch.noise(rng) for _ in range(count)]
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"".join(samples))
        file.flush()
        rows = listing(arch, ["-D", "-b", "binary", "-m", arch.machine, file.name])
    return [row for row in rows if row[0] % len(samples[0]) == 0]


def main():
    passed = True
    for name, arch, path in [
        ("x86_64 libc", X86, "/usr/lib/x86_64-linux-gnu/libc.so.6"),
        ("x86_64 libstdc++", X86, "/usr/lib/x86_64-linux-gnu/libstdc++.so.6"),
        ("x86_64 random bytes", X86, None),
        ("arm64 libc", Arm64, "/usr/aarch64-linux-gnu/lib/libc.so.6"),
        ("arm64 random words", Arm64, None),
    ]:
        if not shutil.which(arch.objdump[0]):
            print(f"skip {name}: needs {arch.objdump[0]}")
        elif path and not os.path.exists(path):
            print(f"skip {name}: needs {path}")
        else:
            rows = library_rows(arch, path) if path else noise_rows(arch, 30000)
            passed &= compare(name, arch, rows)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
