"""Runs a handler script of perf's kind on the events that vartap sends.

Called as: python3 -c THIS DESCRIPTOR SCRIPT [ARGUMENT...]

Each line read from DESCRIPTOR is JSON, and is only ever data. An object declares the next event
type: {"name", "handler", "fields", "traced"}. An array is one event: [type, cpu, time, pid, tid,
comm, ip, period, flags, preempt count, CPU mode, callchain, values, extras]. Bytes travel in hex,
as an object whose only key is a NUL. A string is the perf_event_attr of the events that follow.
"""
import sys

# With -c the current folder comes first on the path, where anyone's json.py could be waiting.
sys.path[:] = [folder for folder in sys.path if folder]

import ast  # noqa: E402
import collections  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import re  # noqa: E402
import signal  # noqa: E402
import traceback  # noqa: E402
import types  # noqa: E402
from typing import Any, Callable, Dict, Iterable, List, NamedTuple, Optional  # noqa: E402

NS_PER_SECOND = 1000000000
COMMON_ARGUMENTS = 8
CONVERSION = re.compile(r"%([-+ #0]*\d*)(?:\.\d+)?[hlL]?([a-zA-Z%])")

Names = Dict[str, Any]


class Context(NamedTuple):
    """What a handler passes on to common_pc() and its kin."""
    flags: int
    preempt_count: int


class EventHeaders:
    def __init__(self, common_cpu: int, common_secs: int, common_nsecs: int, common_pid: int,
                 common_comm: str, common_callchain: Any = None) -> None:
        self.cpu, self.secs, self.nsecs = common_cpu, common_secs, common_nsecs
        self.pid, self.comm, self.callchain = common_pid, common_comm, common_callchain

    def ts(self) -> int:
        return self.secs * NS_PER_SECOND + self.nsecs

    def ts_format(self) -> str:
        return "%d.%d" % (self.secs, self.nsecs // 1000)


def autodict() -> Any:
    return collections.defaultdict(autodict)


def add_stats(table: Any, key: Any, value: Any) -> None:
    """Keeps (least, greatest, running average, count) under the key."""
    if key in table:
        least, greatest, average, count = table[key]
        table[key] = (min(least, value), max(greatest, value), (average + value) / 2, count + 1)
    else:
        table[key] = (value, value, value, 1)


def errno_name(number: int) -> str:
    import errno
    return errno.errorcode.get(abs(number), "Unknown %d errno" % number)


# The modules that perf puts at a script's disposal. A probe has no flag or symbol tables.
MODULES: Dict[str, Names] = {
    "perf_trace_context": {
        "common_pc": lambda context: context.preempt_count,
        "common_flags": lambda context: context.flags,
        "common_lock_depth": lambda context: -1,
    },
    "Core": {
        "autodict": autodict,
        "defaultdict": collections.defaultdict,
        "EventHeaders": EventHeaders,
        "flag_str": lambda event, field, value: str(value),
        "symbol_str": lambda event, field, value: str(value),
    },
    "Util": {
        "NSECS_PER_SEC": NS_PER_SECOND,
        "avg": lambda total, n: total / n,
        "nsecs": lambda secs, nsecs: secs * NS_PER_SECOND + nsecs,
        "nsecs_secs": lambda nsecs: nsecs / NS_PER_SECOND,
        "nsecs_nsecs": lambda nsecs: nsecs % NS_PER_SECOND,
        "nsecs_str": lambda nsecs: "%5u.%09u" % divmod(nsecs, NS_PER_SECOND),
        "add_stats": add_stats,
        "clear_term": lambda: print("\x1b[H\x1b[2J"),
        "syscall_name": str,
        "strerror": errno_name,
    },
}


def provide_modules() -> None:
    for name, members in MODULES.items():
        sys.modules[name] = types.ModuleType(name)
        vars(sys.modules[name]).update(members)
    # A generated script adds a folder under this one to its path.
    os.environ.setdefault("PERF_EXEC_PATH", "/usr/lib/perf-core")


def lenient_format(template: str, values: Any) -> str:
    """`template % values`, but None may meet %d: perf's scripts expect no missing value."""
    try:
        return str(template % values)
    except TypeError:
        items = values if isinstance(values, tuple) else (values,)
        if not any(item is None for item in items):
            raise
    pending = iter(items)

    def soften(match: "re.Match[str]") -> str:
        if match.group(2) != "%" and next(pending, 0) is None:
            return "%" + match.group(1) + "s"
        return match.group(0)

    return CONVERSION.sub(soften, template) % items


class LenientFormats(ast.NodeTransformer):
    """Sends each `"text" % values` of the script through lenient_format()."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        text = getattr(node.left, "value", None)
        if not isinstance(node.op, ast.Mod) or not isinstance(text, str):
            return node
        function = ast.Name("__vartap_format__", ast.Load())
        return ast.copy_location(ast.Call(function, [node.left, node.right], []), node)


def load_script(path: str) -> Names:
    with open(path, "rb") as source:
        text = source.read()
    if b"\0" in text:
        sys.exit(f"vartap: {path} is not plain text\n  save it as UTF-8")
    tree = LenientFormats().visit(ast.parse(text, path))
    module = types.ModuleType("__main__")
    names = vars(module)
    names.update(__file__=path, __vartap_format__=lenient_format)
    sys.modules["vartap_driver"], sys.modules["__main__"] = sys.modules["__main__"], module
    exec(compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True), names)
    return names


def takes_more_than(handler: Callable[..., Any], count: int) -> bool:
    code = getattr(handler, "__code__", None)
    return code is not None and bool(code.co_argcount > count)


class EventType:
    """Knows which handler gets the events of one type, and with which arguments."""

    def __init__(self, declared: Names, script: Names) -> None:
        self.name: str = declared["name"]
        self.fields: List[str] = declared["fields"]
        self.traced: bool = declared["traced"]
        self.handler_name: str = declared["handler"]
        # A name from the file picks only among functions that look like handlers.
        is_plausible = re.match(r"(?!__)\w+__\w", self.handler_name)
        self.own = script.get(self.handler_name) if is_plausible else None
        self.handler: Optional[Callable[..., Any]]
        if not self.traced:
            self.handler, self.wants_sample = script.get("process_event"), True
        elif callable(self.own):
            self.handler = self.own
            self.wants_sample = takes_more_than(self.own, COMMON_ARGUMENTS + len(self.fields))
        else:
            self.own, self.handler = None, script.get("trace_unhandled")
            self.wants_sample = self.handler is not None and takes_more_than(self.handler, 3)

    def deliver(self, event: List[Any], attr: bytes) -> None:
        if self.handler is None:
            return
        cpu, time, pid, tid, comm, ip, period, flags, preempt, mode = event[1:-3]
        callchain, values, extras = event[-3:]
        last = []
        if self.wants_sample:
            sample = {"pid": pid, "tid": tid, "cpu": cpu, "ip": ip, "time": time, "period": period,
                      "cpumode": mode, "addr": 0}
            extras["raw_buf"] = bytes.fromhex(extras["raw_buf"])
            last.append({"attr": attr, "ev_name": self.name, "comm": comm, "sample": sample,
                         "callchain": callchain, **extras})
        secs, nsecs = divmod(time, NS_PER_SECOND)
        context = Context(flags, preempt)
        if not self.traced:
            self.handler(*last)
        elif self.own:
            self.handler(self.handler_name, context, cpu, secs, nsecs, tid, comm, callchain,
                         *values, *last)
        else:
            fields = {"common_cpu": cpu, "common_s": secs, "common_ns": nsecs, "common_pid": tid,
                      "common_comm": comm, "common_callchain": callchain}
            fields.update(zip(self.fields, values))
            self.handler(self.handler_name, context, fields, *last)


def revive_bytes(members: Names) -> Any:
    return bytearray.fromhex(members["\0"]) if "\0" in members else members


def run(script: Names, lines: Iterable[str]) -> None:
    event_types: List[EventType] = []
    attr = b""
    decode = json.JSONDecoder(object_hook=revive_bytes).decode
    script.get("trace_begin", lambda: None)()
    for line in lines:
        item = decode(line)
        if isinstance(item, list):
            event_types[item[0]].deliver(item, attr)
        elif isinstance(item, str):
            attr = bytes.fromhex(item)
        else:
            event_types.append(EventType(item, script))
    script.get("trace_end", lambda: None)()


def main() -> int:
    descriptor, sys.argv = int(sys.argv[1]), sys.argv[2:]
    os.set_inheritable(descriptor, False)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    provide_modules()
    try:
        with open(descriptor, encoding="utf-8") as lines:
            run(load_script(sys.argv[0]), lines)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
