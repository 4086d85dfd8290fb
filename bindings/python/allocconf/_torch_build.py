"""Builds the C++ adapter against the installed PyTorch, and caches it."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).with_name("_torch_adapter.cpp")


def adapter_library() -> Path:
    """The path of the adapter for this PyTorch. It is built if it is not in the cache."""
    import torch

    if sys.platform == "win32":
        raise RuntimeError("allocconf.torch needs Linux or macOS")
    root = Path(torch.__file__).parent
    arguments = [
        *("-std=c++20", "-O2", "-shared", "-fPIC", f"-I{root / 'include'}"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-L{root / 'lib'}", "-Xlinker", "-rpath", "-Xlinker", str(root / "lib"), "-lc10"),
    ]
    identity = (SOURCE.read_bytes(), arguments, str(torch.__version__), torch.version.git_version)
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    library = cache.absolute() / "allocconf" / "torch" / f"adapter-{digest}.so"
    if not library.exists():
        _build(library, [*_compiler(), str(SOURCE), *arguments])
    return library


def _compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if shutil.which(command[0]) is None:
        raise RuntimeError(
            f"allocconf.torch needs a C++ compiler to build its adapter once, and `{command[0]}` "
            "was not found; install g++ or clang++, or set CXX to the one that you have"
        )
    return command


def _build(library: Path, command: list[str]) -> None:
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(dir=library.parent)
    except OSError as error:
        raise RuntimeError(
            f"cannot keep the adapter in {library.parent}: {error.strerror}; "
            "set XDG_CACHE_HOME to a folder that you can write to"
        ) from error
    # Several processes may build at once, so each renames a whole file into place.
    with folder:
        output = Path(folder.name) / library.name
        command = [*command, "-o", str(output)]
        build = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if build.returncode != 0 or not output.exists():
            raise RuntimeError(
                "cannot build the adapter, which needs C++20 and the headers of PyTorch 2.3 or "
                f"later:\n$ {shlex.join(command)}\n{build.stderr}"
            )
        output.replace(library)
