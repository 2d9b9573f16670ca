"""Runs inside gdb, for go_test.py: the plain variables at each address's first hit."""
import json

import gdb

MOST_TEXT = 60


def plain(value):
    """None for what has no value, or one that differs from run to run."""
    kind = value.type.strip_typedefs()
    if value.is_optimized_out or kind.name == "uintptr":
        return None
    if kind.code in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_BOOL):
        return int(value)
    if kind.name == "string" and 0 <= int(value["len"]) <= MOST_TEXT:
        text = bytes(gdb.selected_inferior().read_memory(int(value["str"]), int(value["len"])))
        return text.decode() if text.isascii() else None
    return None


def variables_at(frame):
    found, block = {}, gdb.block_for_pc(frame.pc())
    while block and not block.is_static:
        for symbol in block:
            try:
                found.setdefault(symbol.name, plain(symbol.value(frame)))
            except (gdb.error, TypeError, ValueError):
                found.setdefault(symbol.name, None)
        block = None if block.function else block.superblock
    return {name: value for name, value in found.items()
            if value is not None and name.isidentifier()}


def main():
    with open("addresses") as file:
        waiting = {address: gdb.Breakpoint(f"*{address}", internal=True)
                   for address in json.load(file)}
    answer = {}
    gdb.execute("handle SIGURG nostop noprint pass", to_string=True)
    # The program's last call. gdb 13 can fail when a program of several threads exits under it.
    gdb.Breakpoint("runtime.printnl", internal=True)
    gdb.execute("run", to_string=True)
    while gdb.newest_frame().pc() in waiting:
        frame = gdb.newest_frame()
        while frame.type() == gdb.INLINE_FRAME:
            frame = frame.older()
        answer[frame.pc()] = variables_at(frame)
        waiting.pop(frame.pc()).delete()
        gdb.execute("continue", to_string=True)
    with open("answer", "w") as file:
        json.dump(answer, file)


main()
