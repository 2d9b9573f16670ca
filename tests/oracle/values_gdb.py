"""Runs inside gdb, for values_test.py: describes every variable at the first hit of each address.

The job and the answer are JSON files. A value is a list that starts with its kind."""
import contextlib
import functools
import json
import operator
import os
import random
import re

import gdb

POISON = b"\xa7"
WORD = 2**64 - 1
MOST_TEXT, MOST_ELEMENTS = 256, 32
MADE_UP = re.compile(r"__(func|FUNCTION|PRETTY_FUNCTION)__$|__(for_)?(range|begin|end)\d*$|__vla_")
NOT_LOADED = re.compile("__evoke_link_warning")  # gdb shows the ELF header for these
REGISTERS = "rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15".split()
OPERATORS = {"plus": operator.add, "minus": operator.sub, "mul": operator.mul,
             "and": operator.and_, "or": operator.or_, "xor": operator.xor,
             "shl": operator.lshift, "shr": operator.rshift, "eq": operator.eq, "ne": operator.ne}


def text_at(address, most, to_nul=True):
    """The bytes in hex, or None if there are none to read."""
    found = b""
    try:
        while len(found) < most and not (to_nul and 0 in found):
            at = address + len(found)
            size = min(most - len(found), 4096 - at % 4096)
            found += bytes(gdb.selected_inferior().read_memory(at, size))
    except (gdb.error, OverflowError, ValueError):
        if not found:
            return None
    return (found.split(b"\0")[0] if to_nul else found).hex()


def is_char(kind):
    return kind.strip_typedefs().unqualified().name == "char"


def members(value, kind, depth):
    found = {}
    for field in kind.fields():
        if not hasattr(field, "bitpos"):
            continue
        part = describe(lambda: value[field], depth + 1)
        if field.name and not field.is_base_class:
            found[field.name] = part
        elif part[0] == "struct":
            found = {**part[1], **found}
    return found


def describe_struct(value, kind, depth):
    name = kind.tag or ""
    if name.startswith("std::__cxx11::basic_string<char,") and "::" not in name.split(">")[-1]:
        size = min(int(value["_M_string_length"]), MOST_TEXT)
        return ["text", text_at(int(value["_M_dataplus"]["_M_p"]), size, False)]
    if name.startswith("std::basic_string_view<char,"):
        return ["text", text_at(int(value["_M_str"]), min(int(value["_M_len"]), MOST_TEXT), False)]
    if name.startswith("std::vector<") and name.endswith(">") and "<bool" not in name:
        first, end = value["_M_impl"]["_M_start"], value["_M_impl"]["_M_finish"]
        count = min(int(end - first) & WORD, MOST_ELEMENTS)
        return ["array", [describe(lambda: first[i], depth + 1) for i in range(count)]]
    # gdb has only the members of these; tests/live/contents_test.sh checks their content.
    if name.startswith(("std::unique_ptr<", "std::tuple<", "std::map<")) and name.endswith(">"):
        return ["opaque"]
    return ["struct", members(value, kind, depth)]


def describe_value(value, depth):
    kind = value.type.strip_typedefs()
    if kind.code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
        target = value.referenced_value()
        return ["int", int(target.address)] if depth else describe_value(target, depth)
    if kind.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION):
        return describe_struct(value, kind, depth)
    if kind.code == gdb.TYPE_CODE_ARRAY:
        count = kind.range()[1] + 1
        if count <= 0:
            return ["int", int(value.address)]
        if is_char(kind.target()):
            letters = bytes(int(value[i]) & 255 for i in range(min(count, MOST_TEXT)))
            return ["text", letters.split(b"\0")[0].hex()]
        return ["array", [describe(lambda: value[i], depth + 1)
                          for i in range(min(count, MOST_ELEMENTS))]]
    if value.is_optimized_out or "<synthetic" in value.format_string(max_elements=1):
        return ["none"]
    if kind.code == gdb.TYPE_CODE_FLT:
        # Wider floats do not pass through Python's exactly, and their leftovers are no numbers.
        return ["float", repr(float(value)), kind.sizeof] if kind.sizeof <= 8 else ["opaque"]
    if kind.code == gdb.TYPE_CODE_ENUM:
        names = {field.name.split("::")[-1]: field.enumval for field in kind.fields()}
        return ["enum", int(value), names]
    if kind.code == gdb.TYPE_CODE_PTR and is_char(kind.target()):
        return ["string", int(value), text_at(int(value), MOST_TEXT)]
    if kind.code == gdb.TYPE_CODE_PTR and kind.target().strip_typedefs().code == gdb.TYPE_CODE_FUNC:
        return ["code", int(value), str(value)]
    return ["int", int(value) if kind.sizeof <= 8 else int(value.format_string(format="d"))]


def describe(get, depth=0):
    try:
        return describe_value(get(), depth)
    except (gdb.error, TypeError, ValueError, OverflowError):
        return ["none"]


def function_around(pc):
    block = gdb.block_for_pc(pc)
    while not block.superblock.is_static:
        block = block.superblock
    return block


def entry_of(pc):
    return int(function_around(pc).function.value().address)


def symbols_at(pc):
    """As vartap has it, a function's entry is not in the inlined copies that start there."""
    blocks, block = [], gdb.block_for_pc(pc)
    while not block.is_static:
        if pc == entry_of(pc) and block.function and not block.superblock.is_static:
            blocks = []
        else:
            blocks.append(block)
        block = block.superblock
    found = {}
    for block in blocks:
        # An inlined copy's static variable is listed twice, once without its place.
        for symbol in sorted(block, key=lambda s: s.addr_class == gdb.SYMBOL_LOC_OPTIMIZED_OUT):
            if (symbol.is_variable or symbol.is_argument or symbol.addr_class in
                    (gdb.SYMBOL_LOC_CONST_BYTES, gdb.SYMBOL_LOC_OPTIMIZED_OUT)
                    or symbol.is_constant and symbol.type.code != gdb.TYPE_CODE_ENUM):
                if not MADE_UP.match(symbol.name) and symbol.addr_class != gdb.SYMBOL_LOC_LABEL:
                    found.setdefault(symbol.name, symbol)
        if block.function:
            break
    return found


def registers(frame):
    return {name: int(frame.read_register(name)) & WORD for name in REGISTERS}


def frame_top(frame):
    return int(frame.older().read_register("rsp")) if frame.older() else 0


@functools.lru_cache
def makes_calls(pc):
    return re.search(r"\bcall|sub +\$\w+,%rsp", gdb.execute(f"disassemble {pc}", to_string=True))


def is_leftover(symbol, frame):
    """Whether gdb reads a slot that the frame does not hold, or that the prologue is to fill."""
    try:
        address = int(symbol.value(frame).address)
    except (gdb.error, TypeError):
        return False
    pc, sp, entry = frame.pc(), int(frame.read_register("rsp")), entry_of(frame.pc())
    rows = sorted(row.pc for row in gdb.find_pc_line(entry).symtab.linetable() if row.pc > entry)
    in_prologue = entry <= pc < (rows[0] if rows else entry + 1)
    if pc == entry and not symbol.is_argument and abs(address - sp) < 2**20:
        return True  # from clang's frame base, which is not set yet, gdb reads the caller's frame
    red_zone = 0 if makes_calls(pc) else 128
    return sp - 2**20 < address < sp - red_zone or in_prologue and (
        sp - red_zone <= address < frame_top(frame) or "$rbp" in location_text(symbol.name, pc))


def location_text(name, pc):
    try:
        scope = gdb.execute(f"info scope *{pc}", to_string=True)
    except gdb.error:  # one variable that gdb cannot list ends the listing
        try:
            scope = gdb.execute(f"info address {name}", to_string=True)
        except gdb.error:
            return ""
        scope = scope.replace('"', "").rstrip(".\n") + "\n, length 0."
    found = re.search(rf"^Symbol {re.escape(name)} is (.*?), length \d+\.$", scope, re.S | re.M)
    for start, end, text in re.findall(r"Range (\w+)-(\w+): (.*?)(?=Range |\Z)",
                                       found[1] if found else "", re.S):
        if int(start, 16) <= pc < int(end, 16):
            return text
    return found[1] if found else ""


def evaluate(text, now, at_entry):
    """A location that uses entry values, from gdb's listing of it; None if it is beyond us."""
    stack, source = [], now
    for name, rest in re.findall(r"DW_OP_(?:GNU_)?(\w+)(.*)", text):
        register, number = re.search(r"\$(\w+)", rest), re.match(r" (-?\d+)", rest)
        if name == "entry_value":
            source = at_entry
        elif register and register[1] in source and re.match(r"b?reg\d", name):
            stack.append(source[register[1]] + (int(number[1]) if name[0] == "b" else 0) & WORD)
            source = now
        elif name.startswith("lit") or re.match(r"const\d?[us]", name):
            stack.append(int(name[3:] if name[0] == "l" else number[1]) & WORD)
        elif name == "plus_uconst":
            stack.append(stack.pop() + int(number[1]) & WORD)
        elif name in OPERATORS:
            stack[-2:] = [OPERATORS[name](*stack[-2:]) & WORD]
        elif name == "deref" or name == "deref_size":
            word = text_at(stack.pop(), int(number[1]) if number else 8, False)
            stack.append(int.from_bytes(bytes.fromhex(word or ""), "little"))
        elif name == "stack_value":
            return stack[-1] if stack and "piece" not in text else None
        else:
            return None


def from_word(word, symbol):
    return describe(lambda: gdb.Value(word.to_bytes(8, "little") * 2, symbol.type))


class Entry(gdb.Breakpoint):
    """Keeps the registers and arguments of each call, by its frame, and poisons the free stack."""
    calls = {}

    def stop(self):
        frame = gdb.newest_frame()
        now = registers(frame)
        self.calls[frame.pc(), now["rsp"] + 8] = now
        poison_free_stack()


def poison_free_stack():
    with contextlib.suppress(gdb.error):
        top = int(gdb.newest_frame().read_register("rsp"))
        gdb.selected_inferior().write_memory(top - 4096, POISON * 4096)


def is_poisoned(symbol, frame):
    """Whether its slot is as the call's entry left it, so that nothing has been stored there."""
    try:
        data = text_at(int(symbol.value(frame).address), symbol.type.sizeof, False)
    except (gdb.error, TypeError):
        return False
    return bool(data) and set(bytes.fromhex(data)) == set(POISON)


def argument_words(name, block):
    """Which word passes it: certain where every type is a word or less, and otherwise any."""
    def is_word(kind):
        kind = kind.strip_typedefs()
        return kind.sizeof <= 8 and kind.code not in (
            gdb.TYPE_CODE_FLT, gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION)
    arguments = [symbol for symbol in block if symbol.is_argument]
    kinds = [field.type for field in block.function.type.fields()]
    if all(map(is_word, kinds + [block.function.type.target()])) and kinds == [
            symbol.type for symbol in arguments] and len(set(map(str, kinds))) == len(kinds):
        return [[symbol.name for symbol in arguments].index(name)]
    return range(12)


def proofs(name, symbol, frame):
    """What the variable is by a way that gdb does not take: from the call's own start."""
    pc, now = frame.pc(), registers(frame)
    at_entry = now if pc == entry_of(pc) else Entry.calls.get((entry_of(pc), frame_top(frame)))
    text = location_text(name, pc)
    if at_entry and "entry_value" in text:
        word = evaluate(text, now, at_entry)
        return [] if word is None else [from_word(word, symbol)]
    if pc == entry_of(pc) and symbol.is_argument:
        words = [now[register] for register in ("rdi", "rsi", "rdx", "rcx", "r8", "r9")]
        data = b"".join(word.to_bytes(8, "little") for word in words)
        data += bytes.fromhex(text_at(now["rsp"] + 8, 64, False))
        return [describe(lambda: gdb.Value(data[i * 8:], symbol.type))
                for i in argument_words(name, function_around(pc))]
    return []


def one_member(path, value, rng, depth):
    """A member behind a pointer, and one behind that."""
    kind = value.type.strip_typedefs()
    if kind.code != gdb.TYPE_CODE_PTR or not depth or describe(lambda: value)[0] != "int":
        return {}
    kind = kind.target().strip_typedefs()
    fields = [field for field in (kind.fields() if kind.code == gdb.TYPE_CODE_STRUCT else ())
              if field.name and hasattr(field, "bitpos") and not field.is_base_class
              and not field.artificial and 0 < field.type.sizeof <= 8]
    # gdb also completes a struct from the loader's debug info, which vartap does not open.
    if not fields or kind.objfile != gdb.newest_frame().find_sal().symtab.objfile:
        return {}
    field = rng.choice(fields)
    path, value = f"{path}->{field.name}", value.dereference()[field]
    return {path: value, **one_member(path, value, rng, depth - 1)}


def expressions(symbols, frame):
    """What $vars leaves out: members behind two of the pointers, and one of the file's globals."""
    rng, found = random.Random(frame.pc()), {}
    for name in rng.sample(sorted(symbols), len(symbols)):
        with contextlib.suppress(gdb.error):
            if len(found) < 2 and not is_leftover(symbols[name], frame):
                found.update(one_member(name, symbols[name].value(frame), rng, 2))
    block = gdb.block_for_pc(frame.pc())
    statics = sorted({symbol.name for outer in (block.static_block, block.global_block)
                      for symbol in outer if symbol.is_variable and 0 < symbol.type.sizeof <= 64
                      and re.fullmatch(r"[\w:]+", symbol.name)
                      and not NOT_LOADED.match(symbol.name)} - set(symbols))
    for name in rng.sample(statics, min(len(statics), 1)):
        with contextlib.suppress(gdb.error):
            symbol = gdb.lookup_symbol(name, block)[0]
            if symbol and symbol.is_variable and not symbol.needs_frame:
                found[name] = symbol.value()
    described = {path: describe(lambda: value) for path, value in found.items()}
    return {path: {"value": value, "is_leftover": False, "proofs": [], "is_asked": True}
            for path, value in described.items() if "'none'" not in str(value)}


def variables_here(with_proofs):
    frame = gdb.newest_frame()
    while frame.type() == gdb.INLINE_FRAME:  # from one, gdb takes the wrong frame for the caller
        frame = frame.older()
    symbols = symbols_at(frame.pc())
    return {name: {"value": describe(lambda: symbol.value(frame)),
                   "is_leftover": is_leftover(symbol, frame),
                   "is_unwritten": is_poisoned(symbol, frame),
                   "proofs": proofs(name, symbol, frame) if with_proofs else []}
            for name, symbol in symbols.items()} | expressions(symbols, frame)


def main():
    with open(os.environ["JOB"]) as file:
        job = json.load(file)
    for command in ("set startup-with-shell off", "unset environment", "set auto-solib-add off",
                    "set breakpoint always-inserted on", "set backtrace past-main",
                    "set may-call-functions off", "set width 0",
                    *(f"set environment {pair}" for pair in job["environment"]),
                    "tbreak *main", "run"):
        gdb.execute(command)
    gdb.execute("sharedlibrary " + os.path.basename(job["file"]).replace("+", "."))
    maps = gdb.execute("info proc mappings", to_string=True).splitlines()
    bias = min(int(row.split()[0], 16) for row in maps if row.endswith(job["file"]))
    bias -= job["first_address"]

    if job["prove"]:
        poison_free_stack()
    waiting, answer = {}, {}
    for address in job["addresses"]:
        block = gdb.block_for_pc(address + bias)
        if block and not block.is_static and not block.is_global:
            waiting[address + bias] = gdb.Breakpoint(f"*{address + bias}", internal=True)
    entries = {pc: Entry(f"*{entry_of(pc)}", internal=True) for pc in waiting if job["prove"]}
    while waiting and gdb.selected_inferior().pid:
        pc = gdb.newest_frame().pc()
        if pc in waiting:
            answer[pc - bias] = variables_here(job["prove"])
            waiting.pop(pc).delete()
            if job["prove"]:
                entries[pc].delete()
        gdb.execute("continue", to_string=True)
    with open(job["answer"], "w") as file:
        json.dump(answer, file)


main()
