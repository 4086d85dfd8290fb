"""The transcripts of the pages that run Python are real, and the manual's links lead somewhere.

A page's `console` blocks run in order, in one folder. `cat` of a file that is not there creates it.
`SNAPSHOTS=overwrite .ci/python tests/manual` rewrites their output and their plots.
`main.rs` checks the other pages.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)(?<=^```console\n).*?(?=^```)")
RUNS_PYTHON = re.compile(r"(?m)^\$.* python ")
STEP = re.compile(r"(?ms)^\$ ([^\n]*)\n(.*?)(?=^\$ |\Z)")


def output_of(command, folder, programs):
    run = subprocess.run(
        ["bash", "-c", command],
        cwd=folder,
        env={"PATH": os.pathsep.join([*map(str, programs), os.defpath])},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert run.returncode in (0, 1), run.stdout
    return run.stdout


def assert_current(path, text):
    if os.environ.get("SNAPSHOTS") == "overwrite":
        path.write_text(text)
    assert path.read_text() == text


@pytest.mark.parametrize(
    "page", [page for page in PAGES if RUNS_PYTHON.search(page.read_text())], ids=lambda p: p.stem
)
def test_transcripts_are_real(page, tmp_path, allocconf):
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    shutil.copy(ROOT / "examples/train.py", tmp_path)
    programs = [Path(allocconf).parent, Path(sys.executable).parent]

    def rerun(step):
        command, shown = step.groups()
        name = command.removeprefix("cat ")
        if name != command and not (tmp_path / name).exists():
            (tmp_path / name).write_text(shown)
        return f"$ {command}\n{output_of(command, tmp_path, programs)}"

    assert_current(page, BLOCK.sub(lambda block: STEP.sub(rerun, block[0]), page.read_text()))
    for plot in tmp_path.glob("*.svg"):
        assert_current(page.parent / plot.name, plot.read_text())


def test_the_readme_tunes_as_the_walkthrough_does():
    commands = re.findall(r"(?m)^allocconf .*", PAGES[0].read_text())
    walkthrough = STEP.findall((ROOT / "docs/walkthrough.md").read_text())
    assert commands
    assert set(commands) <= {command for command, _ in walkthrough}


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), (target, anchor)


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) - {target for target, _ in links(PAGES[0])} == set()
