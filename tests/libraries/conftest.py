import re

import pytest

from tests.support.worker import ROOT


@pytest.fixture
def page(lab):
    """Writes a how-to page's code into the lab's folder. Each block's first line names its file."""

    def write(name):
        text = (ROOT / "docs/how-to" / name).read_text()
        for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            path = lab.directory / re.match(r"# (\S+\.py)\n", block)[1]
            path.parent.mkdir(exist_ok=True)
            with path.open("a") as file:
                file.write(block)

    return write


@pytest.fixture
def run(scribe):
    """Wakes a job and returns its result."""

    def result(type, key="k"):
        scribe.jobs.wake(type, key)
        return scribe.jobs.result(type, key, timeout=45)

    return result
