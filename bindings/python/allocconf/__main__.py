"""The `allocconf` command. It first undoes Python's changes to signals and the locale."""

import os
import signal
import sys

from . import _native

#: What Python may put in LC_CTYPE when it finds the C locale (PEP 538).
_COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")


def main() -> int:
    _restore_signals()
    _restore_locale()
    _fill_closed_streams()
    return _native.run_command(["allocconf", *sys.argv[1:]])


def _restore_signals() -> None:
    # Python's handler would run only after the command had finished.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # SIGPIPE stays ignored, as in any Rust program, until this process executes another command.
    if sys.platform != "win32":
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)


def _restore_locale() -> None:
    if os.environ.get("LC_CTYPE") not in _COERCED_LOCALES:
        return
    try:
        with open("/proc/self/environ", "rb") as file:
            at_start = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0"))
    except OSError:
        # Until 3.15, only the C locale enables UTF-8 mode implicitly.
        is_implicit = sys.version_info < (3, 15) and not (
            os.environ.get("PYTHONUTF8") or "utf8" in sys._xoptions
        )
        if not (sys.flags.utf8_mode and is_implicit) or os.environ.get("LC_ALL"):
            return
        at_start = {}
    if b"LC_CTYPE" in at_start:
        os.environ["LC_CTYPE"] = os.fsdecode(at_start[b"LC_CTYPE"])
    else:
        del os.environ["LC_CTYPE"]


def _fill_closed_streams() -> None:
    """Opens closed standard streams, as Rust does, so that no later file receives the output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


if __name__ == "__main__":
    sys.exit(main())
