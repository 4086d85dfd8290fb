"""`python -m allocconf`, which is also the wheel's command, against the native one."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ENTRY = [sys.executable, "-m", "allocconf"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def alike(native):
    """Runs both commands, requires the same outcome, and returns it."""

    def run(*arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        runs = [subprocess.run([*command, *arguments], **options) for command in (ENTRY, [native])]
        ours, expected = [(done.returncode, done.stdout, done.stderr) for done in runs]
        assert ours == expected
        return ours

    return run


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ([], 2),
        (["--help"], 0),
        (["check"], 0),
        (["check", "--set", "mps.high_watermark_ratio=7"], 1),
        (["run", "--", "no-such-program"], 127),
        (["run", "--", "sh", "-c", "exit 42"], 42),
    ],
)
def test_output_and_status(alike, arguments, status):
    assert alike(*arguments)[0] == status


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_arguments_that_are_not_utf8_survive(alike, locale):
    os.environ["LC_ALL"] = locale
    assert alike("run", "--", "printf", "%s", b"caf\xe9 \xc3\xa9")[1] == b"caf\xe9 \xc3\xa9"


def test_a_closed_pipe_is_quiet(alike):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        assert alike("flags", stdout=closed) == (0, None, b"")


@on_linux
def test_a_closed_stream_becomes_the_null_device(alike):
    outcome = alike("run", "--", "readlink", "/proc/self/fd/0", preexec_fn=lambda: os.close(0))
    assert outcome[1] == b"/dev/null\n"


@on_linux
@pytest.mark.parametrize("subcommand", [["run"], ["record", "-o", "trace.csv"]])
@pytest.mark.parametrize("interrupt", [signal.SIG_DFL, signal.SIG_IGN])
def test_pythons_signal_dispositions_do_not_leak(alike, subcommand, interrupt):
    command = [*subcommand, "--", "grep", "SigIgn", "/proc/self/status"]
    printed = alike(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, interrupt))[1]
    ignored = int(printed.split()[1], 16)
    assert not ignored & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1)


@on_linux
@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}, {"LANG": "xx"}])
def test_pythons_locale_coercion_does_not_leak(alike, locale):
    env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")} | locale
    printed = alike("run", "--", "env", "-0", env=env)[1].decode()
    assert dict(entry.split("=", 1) for entry in printed.split("\0")[:-1]) == env


@pytest.mark.parametrize(("locale", "status"), [({}, 1), ({"LC_CTYPE": "C.UTF-8"}, 0)])
def test_the_locale_is_restored_without_proc_too(locale, status):
    script = (
        "import sys, allocconf.__main__ as entry\n"
        "entry.open = lambda *_: open('missing')\n"
        "sys.exit(entry.main())"
    )
    env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")} | locale
    command = [sys.executable, "-c", script, "run", "--", "printenv", "LC_CTYPE"]
    done = subprocess.run(command, env=env, capture_output=True)
    assert (done.returncode, done.stderr) == (status, b"")


@on_linux
def test_ctrl_c_stops_a_long_search_without_a_traceback():
    sizes = random.Random(1)
    rows = (f"alloc,{n},{sizes.randrange(1, 1 << 24)}\nfree,{n - 50},\n" for n in range(50, 99_999))
    first = (f"alloc,{n},4096\n" for n in range(50))
    Path("trace.csv").write_text("".join(["op,id,bytes\n", *first, *rows]))
    with subprocess.Popen(
        [*ENTRY, "tune", "trace.csv"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as search:
        # Only the search starts threads.
        while search.poll() is None and len(os.listdir(f"/proc/{search.pid}/task")) == 1:
            time.sleep(0.01)
        search.send_signal(signal.SIGINT)
        results, errors = search.communicate()
    assert (search.returncode, results) == (-signal.SIGINT, b"")
    assert b"Traceback" not in errors
