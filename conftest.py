"""Fixtures that all the Python tests share."""

import json
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def allocconf():
    """The path of the command, freshly built."""
    build = subprocess.run(
        ["cargo", "build", "--bin", "allocconf", "--message-format", "json-render-diagnostics"],
        cwd=Path(__file__).parent,
        stdout=subprocess.PIPE,
        check=True,
    )
    messages = map(json.loads, build.stdout.splitlines())
    return next(message["executable"] for message in messages if message.get("executable"))
