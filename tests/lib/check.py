"""Shared by the Python suites. A suite passes each test to `check`, which prints its verdict as
tests/run.sh reads it. ONLY=TEXT runs the tests whose names hold TEXT."""
import contextlib
import functools
import os
import shutil
import subprocess
import tempfile
import textwrap
import traceback
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VARTAP = Path(os.environ.get("VARTAP", ROOT / "build/vartap"))
TOOLS = ROOT / "build/tests/lib/tools"


class Skip(Exception):
    pass


class CommandFailed(Exception):
    def __init__(self, done):
        super().__init__(f"status {done.returncode} from {done.args}:\n"
                         f"{done.stdout[-600:]}{done.stderr[-2500:]}")
        self.stderr = done.stderr


def run(*command, status=0, text=True, **options):
    """Runs a command to its end and demands that exit status; None takes any."""
    if not shutil.which(command[0]):
        raise Skip(f"needs {command[0]}")
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    done = subprocess.run([str(word) for word in command], capture_output=True,
                          errors="replace" if text else None, **options)
    if status not in (None, done.returncode):
        raise CommandFailed(done)
    return done


def output(*command, **options):
    return run(*command, **options).stdout


@contextlib.contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        yield folder


def check(test, *arguments, **settings):
    """The arguments become part of the test's name; the settings do not."""
    words = [word.name if isinstance(word, Path) else str(word) for word in arguments]
    name = " ".join([test.__name__, *words]).strip()
    if os.environ.get("ONLY", "") not in name:
        return
    try:
        test(*arguments, **settings)
        print("ok", name, flush=True)
    except Skip as why:
        print(f"skip {name}: {why}", flush=True)
    except Exception:
        print("FAIL", name)
        print(textwrap.indent(traceback.format_exc(), "    "), flush=True)


def check_live(test, *arguments, **settings):
    """For a test that sets probes: it needs root, and gets an empty folder."""
    @functools.wraps(test)
    def as_root(*arguments, **settings):
        if os.geteuid():
            raise Skip("needs root")
        with scratch_folder() as folder:
            os.environ["HOME"] = folder  # perf keeps a cache there
            test(*arguments, **settings)

    check(as_root, *arguments, **settings)
