"""The manual's examples, run as a reader would: in order, in an empty folder."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from phasescout.campaign.settings.campaign import settings_from

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^(?P<lead>.*)\n\n```(?P<kind>\w+)\n(?P<text>(?s:.*?))^```$", re.MULTILINE)


def pages_with(*kinds):
    pages = [page for page in PAGES if any(block["kind"] in kinds for block in BLOCK.finditer(page.read_text()))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def as_script(page):
    """Python blocks as they are; `$` lines of console blocks, and files to "save as `NAME`:", as Python."""
    lines = ["import atexit, pathlib, subprocess"]
    for block in BLOCK.finditer(page.read_text()):
        if name := re.search(r"[Ss]ave this as `(\S+)`:$", block["lead"]):
            lines.append(f"pathlib.Path({name[1]!r}).write_text({block['text']!r})")
        elif block["kind"] == "python":
            lines.append(block["text"])
        elif block["kind"] == "console":
            for command in re.findall(r"^\$ phasescout (.*)$", block["text"], re.MULTILINE):
                words = [
                    sys.executable,
                    "-m",
                    "phasescout.console",
                    *shlex.split(command.removesuffix("&"), comments=True),
                ]
                background = f"atexit.register(subprocess.Popen({words}).wait, 120)"
                lines.append(background if command.endswith("&") else f"subprocess.run({words}, check=True)")
    return "\n".join(lines)


@pages_with("python", "console")
def test_the_examples_run(page, tmp_path):
    if page.stem == "alloy":
        pytest.importorskip("icet", reason="the extra `alloy` is not installed")
    (tmp_path / "example.py").write_text(as_script(page))
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pages_with("toml")
def test_the_campaign_files_are_valid(page, tmp_path):
    space = {"space": {"axes": [{"name": "x", "min": 0, "max": 1}]}}
    for block in BLOCK.finditer(page.read_text()):
        if block["kind"] == "toml":
            tables = tomllib.loads(block["text"])
            assert settings_from({"name": "page", **({} if "alloy" in tables else space), **tables}, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)$", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
