"""Decodes what zlib, zstd and xz produce, whole and damaged, under the sanitisers."""
import pathlib
import random
import shutil
import struct
import subprocess
import tempfile
import zlib

TOOL = "build/tests/lib/tools/decompress"
MUTATIONS = 400


def samples():
    rng = random.Random(1)
    text = b"".join(p.read_bytes() for p in sorted(pathlib.Path("src/base").iterdir()))
    noise = rng.randbytes(140000)
    return {
        "empty": b"",
        "one byte": b"x",
        "short text": text[:301],
        "text": text,
        "program": pathlib.Path(shutil.which("make")).read_bytes(),
        "noise in text": text[:9000] + noise + text[:20000],
        "zeros": bytes(300000),
        "ones": b"\xff" * 200003,
        "short periods": b"".join(noise[n:2 * n] * (700 // n) for n in range(1, 40)),
        "long codes": bytes(min(255, int(rng.expovariate(0.25))) for _ in range(140000)),
        "few symbols": bytes(rng.choices(range(4), (9, 4, 2, 1), k=3000)),
        "call opcodes": bytes(rng.choices(b"\xe8\xe9\x00\xff\x01\xfe\x90\x94", k=70000)),
    }


def deflate(level=6, strategy=zlib.Z_DEFAULT_STRATEGY, flush_every=1 << 30):
    def pack(data):
        packer = zlib.compressobj(level, strategy=strategy)
        return b"".join(packer.compress(data[i:i + flush_every]) + packer.flush(zlib.Z_SYNC_FLUSH)
                        for i in range(0, len(data), flush_every)) + packer.flush()
    return pack


def command(line):
    return lambda data: subprocess.run(line.format(size=len(data)).split(), input=data,
                                       stdout=subprocess.PIPE, check=True).stdout


def in_halves(pack, between):
    return lambda data: pack(data[:len(data) // 2]) + between + pack(data[len(data) // 2:])


SKIPPABLE_FRAME = struct.pack("<II", 0x184D2A57, 3) + b"abc"
PACKERS = {
    "zlib stored": deflate(0),
    "zlib level 1": deflate(1),
    "zlib level 9": lambda data: zlib.compress(data, 9),
    "zlib fixed codes": deflate(strategy=zlib.Z_FIXED),
    "zlib without matches": deflate(strategy=zlib.Z_HUFFMAN_ONLY),
    "zlib runs": deflate(strategy=zlib.Z_RLE),
    "zlib small blocks": deflate(flush_every=777),
    "zstd two frames": in_halves(command("zstd"), SKIPPABLE_FRAME),
    "xz two streams": in_halves(command("xz -0"), bytes(8)),
    **{line: command(line) for line in (
        "zstd --fast=5", "zstd -1 --no-check", "zstd -7 --stream-size={size}",
        "zstd -19 --stream-size={size}", "zstd --target-compressed-block-size=1400",
        "xz -0 --check=crc32", "xz -3e --check=crc64", "xz -1 --check=none",
        "xz -1 -T2 --block-size=50000", "xz --lzma2=preset=1,lc=0,lp=4,pb=4",
        "xz --x86 --lzma2=preset=0", "xz --x86=start=16711000 --lzma2=preset=0",
        "xz --arm64=start=4096 --lzma2=preset=0")},
}


def decode(name, plain, packed, mutations=0):
    with tempfile.TemporaryDirectory() as folder:
        paths = pathlib.Path(folder, "plain"), pathlib.Path(folder, "packed")
        paths[0].write_bytes(plain)
        paths[1].write_bytes(packed)
        run = subprocess.run([TOOL, name.split()[0], *paths, str(mutations)], text=True,
                             stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=120)
    return run.stdout.strip()


def report(name, faults):
    print("FAIL" if faults else "ok", name)
    for fault in faults:
        print("   ", fault)


def main():
    data = samples()
    small = data["text"][:2500] + data["program"][40000:42500]
    for name, pack in PACKERS.items():
        if not name.startswith("zlib") and not shutil.which(name.split()[0]):
            print(f"skip {name}: needs {name.split()[0]}")
            continue
        verdicts = {sample: decode(name, plain, pack(plain)) for sample, plain in data.items()}
        report(name, [f"{sample}: {v}" for sample, v in verdicts.items() if v != "0 wrong"])

        # The zlib decoder's shortcuts begin after 32 KB of output.
        plain = bytes(32000) + small if name == "zlib level 9" else small
        verdict = decode(name, plain, pack(plain), MUTATIONS)
        has_checksum = "no-check" not in name and "check=none" not in name
        survived = verdict == "0 wrong" if has_checksum else verdict.endswith(" wrong")
        report(f"{name}, damaged", [] if survived else [verdict])
    if shutil.which("xz"):
        verdict = decode("xz", small, command("xz -0 --check=sha256")(small))
        report("xz refuses a check it cannot verify", [] if verdict == "not decoded" else [verdict])


main()
