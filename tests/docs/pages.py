"""Reads the manual's pages."""

import re
import shlex

from tests.support.worker import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_FILE_NAME = re.compile(r"# (\w+\.py)\n")


def read(page):
    return (ROOT / page).read_text()


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read(page), re.DOTALL)


def commands(page):
    """Each line of the page's shell blocks, as arguments."""
    lines = "".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def write_files(page, folder):
    """A block that begins with a file's name, as in `# tasks.py`, is the next part of that file."""
    for block in blocks(page, "python"):
        if name := _FILE_NAME.match(block):
            with (folder / name[1]).open("a") as file:
                file.write(f"{block}\n")


def excerpts(page):
    """The Python that is part of no file of the page's own."""
    return [block for block in blocks(page, "python") if not _FILE_NAME.match(block)]
