"""The recipe of docs/built-in/assets.md for thumbnails without OpenSearch."""

import shlex

import pytest

from tests.support.site import picture
from tests.support.worker import ROOT, until


@pytest.mark.heavy
async def test_thumbnails_need_no_opensearch(site, lab):
    page = (ROOT / "docs/built-in/assets.md").read_text()
    recipe = page.partition("## Thumbnails without OpenSearch")[2].split("```")[1]
    lines = [line for line in recipe.splitlines() if line.startswith("scribe-")]
    worker, *commands = [shlex.split(line.removesuffix("&")) for line in lines]
    repo = site.repo("team/app", {"logo.png": picture()})
    lab.start(*worker[1:], app=None).ready()
    for program, *arguments in commands:
        lab.run(*arguments, program=program)
    oid = repo.git("rev-parse", "HEAD:logo.png")
    until(lambda: oid in site.thumbnails("team/app"))
