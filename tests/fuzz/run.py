"""Usage: run.py SECONDS|quick [TARGET...]. Fuzzes each target in turn, from the repository's root.

A quick pass starts from the seeds alone, with a fixed random seed. Other runs add to the corpus in
build/fuzz/corpus. An input that fails is kept in build/fuzz/found.
"""
import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import seeds

HOME = Path("build/fuzz")
FUZZER = HOME / "fuzzer"
QUICK = ["-seed=1", "-runs=20000", "-max_total_time=1"]
LIMITS = ["-timeout=25", "-rss_limit_mb=2048", "-close_fd_mask=3"]


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(target, inputs, corpus, options):
    corpus.mkdir(parents=True, exist_ok=True)
    started = cpu_seconds()
    result = subprocess.run(
        [FUZZER, *LIMITS, *options, f"-artifact_prefix={HOME}/found/{target}-", corpus, inputs],
        env={**os.environ, "FUZZ_TARGET": target, "FUZZ_PROGRAM": str(HOME / "program")},
        stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, errors="replace")
    done = re.search(r"^#(\d+)\s+DONE\s+cov: (\d+)", result.stderr, re.M)
    if result.returncode == 0 and done:
        print(f"ok {target}: {done[1]} inputs, {done[2]} edges, "
              f"{cpu_seconds() - started:.1f} s of CPU", flush=True)
        return True
    print(f"FAIL {target}: after {cpu_seconds() - started:.1f} s of CPU")
    for line in [x for x in result.stderr.splitlines() if not x.startswith("#")][-80:]:
        print("   ", line, flush=True)
    return False


def main(length, *targets):
    known = subprocess.check_output([FUZZER], text=True).split()
    for target in set(targets) - set(known):
        sys.exit(f"there is no fuzz target '{target}'; there are: {' '.join(known)}")
    (HOME / "found").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        seeds.make(scratch, HOME / "program")
        corpora = (scratch if length == "quick" else HOME) / "corpus"
        options = QUICK if length == "quick" else [f"-max_total_time={int(length)}"]
        results = [fuzz(target, scratch / target, corpora / target, options)
                   for target in targets or known]
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return not all(results)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
