"""Makes the fuzz targets' first inputs from the fixtures: a folder for each target."""
import lzma
import os
import random
import struct
import subprocess
import zlib
from pathlib import Path

VARTAP = "build/vartap"
SMALL = "-Wl,-z,noseparate-code,-z,max-page-size=16,-z,norelro,--build-id"
BARE = "-nostdlib -shared -fPIC"
IMAGES = [
    f"gcc -O2 -g {BARE} fixtures/elf/plain.c",
    f"gcc -O0 -gdwarf-2 -fno-asynchronous-unwind-tables {BARE} fixtures/elf/plain.c",
    f"gcc -O2 -gdwarf-4 -fdebug-types-section -gz {BARE} fixtures/elf/plain.c",
    f"clang --target=aarch64-linux-gnu -fuse-ld=lld -O2 -g {BARE} fixtures/elf/plain.c",
    f"clang -O2 -g {BARE} fixtures/demo/shop.c",
    f"gcc -O2 -g {BARE} fixtures/markers/gated.c",
    f"gcc -O2 -g {BARE} fixtures/returns/returns.c",
    f"clang++ -O1 -g {BARE} fixtures/dwarf/classes.cc",
]
SPECS = [
    "handle $params",
    "web:done=handle%return $retval attempt *request",
    "handle:2 n=request->peer.ports[attempt]:x32 request->path:string &backlog",
    "service.c:31 $vars if attempt > 1 && !(request->path ~ \"/e*\" || served & 4)",
    "ti?k %di +8(%sp):u8[4] $stack1 $comm \\5 ((struct request *)$arg1)->id:b4@2/32",
]
RUST_NAMES = ["_RNvMNtCs1a_4mill5wheelINtB2_5WheelKj3_RShE4turn",
              "_ZN4mill14Wheel$LT$T$GT$4turn17h0123456789abcdefE"]
FORMAT = """name: handle
ID: 7
format:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;

\tfield:unsigned long __probe_ip;\toffset:8;\tsize:8;\tsigned:0;
\tfield:s32 attempt;\toffset:16;\tsize:4;\tsigned:1;
\tfield:__data_loc char[] path;\toffset:20;\tsize:4;\tsigned:1;
\tfield:u16 ports[2];\toffset:24;\tsize:4;\tsigned:0;
\tfield:char tag[4];\toffset:28;\tsize:4;\tsigned:0;

print fmt: "(%lx) attempt=%d path=\\"%s\\"", REC->__probe_ip, REC->attempt, __get_str(path)
"""
RECORD = struct.pack("<IIQiHHHH4s5s", 7, 1, 0x1130, 3, 32, 5, 80, 443, b"tag", b"/odd")


def output(*command, given=None):
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout


def build(command, path):
    output(*command.split(), "-w", "-D_GNU_SOURCE", "-o", path)
    return path.read_bytes()


def with_size(data, packed):
    return struct.pack("<I", len(data)) + packed


def mangled_names(scratch):
    build("clang++ -std=c++17 -c fixtures/demangle/mangling.cc", scratch / "names.o")
    names = output("nm", "--format=just-symbols", scratch / "names.o").split()
    return names + [name.encode() for name in RUST_NAMES]


def recordings(scratch, program):
    """Probes need root. Without it, there are only samples of the program's own time."""
    events = ["-e", "cpu-clock:u"]
    if os.geteuid() == 0:
        events = ["-x", program, "--probe", SPECS[0], "--probe", SPECS[1]]
    record = [VARTAP, "record", "-q", *events]
    for command in ([*record, "-g", "-o", scratch / "perf.data"], [*record, "-o", "-"]):
        result = subprocess.run([*command, "--", program], capture_output=True)
        if result.returncode:
            print("perfdata lacks a seed:", result.stderr.decode().strip())
        else:
            yield result.stdout or (scratch / "perf.data").read_bytes()


def btf_of(source: str, scratch: Path):
    build(f"gcc -O2 -g {BARE} fixtures/{source}", scratch / "image")
    output("pahole", f"--btf_encode_detached={scratch / 'types'}", scratch / "image")
    return (scratch / "types").read_bytes()


def make(scratch: Path, program: Path):
    build("gcc -O2 -g -pthread fixtures/trace/service.c", program)
    images = [build(f"{command} {SMALL}", scratch / "image") for command in IMAGES]
    samples = [b"", b"a" * 300, random.Random(1).randbytes(200),
               Path("fixtures/demo/shop.c").read_bytes(), images[0]]
    inputs = {
        # The decoder's shortcuts begin after 32 KB of output.
        "inflate": [with_size(x, zlib.compress(x, level)) for x in samples for level in (0, 9)]
        + [with_size(bytes(32700) + x, zlib.compress(bytes(32700) + x)) for x in samples],
        "zstd": [with_size(x, output("zstd", "-qc", "--no-check", level, given=x))
                 for x in samples for level in ("-1", "-15")],
        "xz": [lzma.compress(x, check=check, preset=0)
               for x in samples for check in (lzma.CHECK_NONE, lzma.CHECK_CRC64)],
        "demangle": mangled_names(scratch),
        "insn": [x[at:at + 64] for x in images[3:5] for at in range(512, 2048, 64)],
        "elf": images,
        "dwarf": images,
        "sites": images,
        "go_table": [build(f"gcc -nostdlib -static -s fixtures/elf/go_table.s {SMALL}",
                           scratch / "image")],
        "btf": [btf_of(source, scratch) for source in ("elf/plain.c", "demo/shop.c")],
        "spec": [spec.encode() for spec in SPECS + ["%web:start $arg1", "serve;*USE*"]],
        "plan": [output(VARTAP, "probe", "-q", "-x", program, "--export", "-", spec)
                 for spec in SPECS],
        "format": [FORMAT.encode() + b"\0" + RECORD],
        "perfdata": recordings(scratch, program),
    }
    for target, contents in inputs.items():
        (scratch / target).mkdir()
        for number, content in enumerate(contents):
            (scratch / target / str(number)).write_bytes(content)
