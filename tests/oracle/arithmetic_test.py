#!/usr/bin/env python3
"""Random expressions, computed by the C compiler and by vartap: as values of a probe, and again
from the variables in a recording. SEED and ROUNDS choose other ones, and more."""
import json
import os
import random
import struct
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "lib"))
from check import VARTAP, check_live, output, run  # noqa: E402

INTEGERS = ["signed char", "unsigned char", "short", "unsigned short", "int", "unsigned", "long",
            "unsigned long", "_Bool"]
FLOATS = ["float", "double"]
TYPES = INTEGERS + FLOATS
CONSTANTS = ["0", "1", "7", "-3", "255", "10u", "0x80000000", "4000000000", "-5L", "1ul", "'a'"]
BINDING = {"*": 10, "/": 10, "%": 10, "+": 9, "-": 9, "<<": 8, ">>": 8, "<": 7, "<=": 7, ">": 7,
           ">=": 7, "==": 6, "!=": 6, "&": 5, "^": 4, "|": 3, "&&": 2, "||": 1}
COMPARISONS = {"<", "<=", ">", ">=", "==", "!="}
TIGHT = 11
N_EXPRESSIONS, N_HITS, N_RECOMPUTED = 120, 8, 24


class Generator:
    """Each method gives an expression's text and how tightly it binds. None is undefined in C."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)

    def operand(self, depth: int, is_real: bool, least: int) -> str:
        text, binds = self.expression(depth - 1, is_real)
        return f"({text})" if binds < least or self.random.random() < 0.2 else text

    def leaf(self, is_real: bool) -> tuple[str, int]:
        if self.random.random() < 0.25:
            return self.random.choice(CONSTANTS + (["1.5", "0.1f"] if is_real else [])), TIGHT
        return f"v{self.random.randrange(len(TYPES if is_real else INTEGERS))}", TIGHT

    def binary(self, depth: int, is_real: bool) -> tuple[str, int]:
        op = self.random.choice(list(BINDING))
        binds = BINDING[op]
        is_test = op in COMPARISONS or op in ("&&", "||")
        takes_real = is_test or (is_real and op in "+-*/")
        left = self.operand(depth, takes_real, binds)
        right = self.operand(depth, takes_real, binds + 1)
        if op in ("<<", ">>"):
            right = f"(({right}) & 15)" if not takes_real else "3"
        if op in "/%":
            right = f"((({self.operand(depth, False, TIGHT)}) & 63) + 2)"
        # Where two plain values are compared, a condition goes by their worth, and C does not.
        if op in COMPARISONS:
            left = f"+{self.operand(depth, True, TIGHT + 1)}"
        # vartap wants brackets around a test, where C's precedence is known to mislead.
        return f"{left} {op} {right}", 0 if op in COMPARISONS else binds

    def expression(self, depth: int, is_real: bool) -> tuple[str, int]:
        choice = self.random.random()
        if depth <= 0 or choice < 0.1:
            return self.leaf(is_real)
        if choice < 0.2:
            op = self.random.choice("-+~!")
            inner = self.operand(depth, op == "!" or (is_real and op != "~"), TIGHT)
            return f"{op} {inner}", 0 if op == "!" else TIGHT
        if choice < 0.32:
            to = self.random.choice(TYPES if is_real else INTEGERS)
            return f"({to}){self.operand(depth, to in FLOATS + ['_Bool'], TIGHT)}", TIGHT
        if choice < 0.35:
            return f"({self.random.choice(['int', 'long'])})(v{len(INTEGERS)} * 3)", TIGHT
        if choice < 0.42:
            test = self.operand(depth, True, 1)
            if_so, if_not = self.operand(depth, is_real, 0), self.operand(depth, is_real, 0)
            return f"{test} ? {if_so} : {if_not}", 0
        return self.binary(depth, is_real)

    def value(self, type_name: str) -> str:
        if type_name in FLOATS:
            return repr(self.random.uniform(-1000, 1000))
        bits = self.random.choice([2, 8, 16, 31, 32, 63, 64])
        return f"({type_name}){self.random.choice('+-')}{self.random.getrandbits(bits)}ul"


def source(generator: Generator, expressions: list[str]) -> str:
    lines = ["#include <stdio.h>", *(f"{name} v{i};" for i, name in enumerate(TYPES)),
             '#define SHOW(x) printf(_Generic((x) + 0, int: "%d ", unsigned: "%u ", long: "%ld ", '
             'unsigned long: "%lu ", float: "f%a ", double: "d%a "), (x))',
             "void show(void) {", *(f"SHOW({text});" for text in expressions), 'puts(""); }',
             "int main(void) {"]
    for _ in range(N_HITS):
        lines += [f"v{i} = {generator.value(name)};" for i, name in enumerate(TYPES)] + ["show();"]
    return "\n".join(lines + ["}"])


def agrees(wanted: str, got: object) -> bool:
    if wanted[0] not in "fd":
        return int(wanted) == got
    real = float.fromhex(wanted[1:])
    if isinstance(got, str):
        return str(real) == got
    if wanted[0] == "f":
        return struct.pack("f", got + 0.0) == struct.pack("f", real) or got == real
    return float(got) == real


def expressions_are_computed_as_in_c(compiler: str, seed: int) -> None:
    generator = Generator(seed)
    expressions = [generator.expression(4, i % 2 == 0)[0] for i in range(N_EXPRESSIONS)]
    expressions += ["sizeof(v0 + v1)", "sizeof(long)", "sizeof v2", "sizeof(v9 * 2)"]
    Path("program.c").write_text(source(generator, expressions))
    run(compiler, "-g", "-w", "-fwrapv", "-ffp-contract=off", "-o", "program", "program.c")
    wanted = [line.split() for line in output("./program").splitlines()]

    values = " ".join(f"e{i}=({text})" for i, text in enumerate(expressions))
    run(VARTAP, "trace", "--json", "-o", "hits", f"show {values}", "--", "./program")
    hits = [json.loads(line)["values"] for line in Path("hits").read_text().splitlines()]
    assert len(hits) == N_HITS
    for row, hit in zip(wanted, hits):
        for i, text in enumerate(expressions):
            assert agrees(row[i], hit[f"e{i}"]), f"{text} is {row[i]}, not {hit[f'e{i}']}"

    variables = " ".join(f"v{i}" for i in range(len(TYPES)))
    run(VARTAP, "record", "-o", "saved", "--probe", f"show {variables}", "--", "./program")
    for i, text in enumerate(expressions[:N_RECOMPUTED]):
        rows = run(VARTAP, "stat", "-i", "saved", "--json", "--by", f"key=(({text}) * 1)").stderr
        got = [json.loads(line)["by"]["key"] for line in rows.splitlines() if '"by"' in line]
        for row in wanted:
            assert any(agrees(row[i], key) for key in got), f"{text} is {row[i]}, not in {got}"
        kept = output(VARTAP, "script", "-i", "saved", "--json", "--filter", text).splitlines()
        assert len(kept) == sum(not agrees(row[i], 0) for row in wanted), f"--filter {text}"


first = int(os.environ.get("SEED", 1))
for number in range(first, first + int(os.environ.get("ROUNDS", 2))):
    check_live(expressions_are_computed_as_in_c, ["gcc", "clang"][number % 2], number)
