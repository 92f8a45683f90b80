"""The docs say what the product does."""

import re
import shlex
from dataclasses import fields

import pytest

from scribe_worker import Client, connect_blocking
from scribe_worker.settings import Settings
from tests.support.worker import ROOT, until

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_program_runs_as_shown(lab, monkeypatch):
    for name in ("SURREAL_URL", "SURREAL_PASSWORD_FILE", "VALKEY_URL", "VALKEY_PASSWORD_FILE"):
        monkeypatch.delenv(name)
    (lab.directory / "tasks.py").write_text(blocks("README.md", "python")[0])
    [commands] = [block for block in blocks("README.md", "sh") if "tasks:app" in block]
    worker, producer = (shlex.split(line, comments=True) for line in commands.splitlines())
    dev = lab.start(*worker[1:], app=None).ready()
    lab.run(*producer[1:], program=producer[0])
    dev.wait_for("job_completed", status="retire")
    assert "account-7, page 2" in dev.log.read_text()
    assert dev.stop() == 0


def test_the_guides_code_is_the_example_that_is_tested():
    source = "".join(path.read_text() for path in (ROOT / "examples").glob("*invoices.py"))
    shown = blocks("docs/writing-a-job.md", "python")
    assert len(shown) == 4
    assert [block for block in shown if block not in source] == []


def test_the_guides_sql_wakes_its_job(lab, scribe):
    [sql] = blocks("docs/writing-a-job.md", "sql")
    with connect_blocking(surreal_database=scribe.jobs.realm, realm="default") as jobs:
        jobs.transaction(sql.removeprefix("BEGIN;").removesuffix("COMMIT;\n"))
        database = {"SURREAL_DATABASE": scribe.jobs.realm, "WORKER_REALM": "default"}
        lab.start(app="examples.invoices:app", **database)
        until(lambda: jobs.count_jobs() == 0)
        assert jobs.transaction("SELECT VALUE cents FROM invoice") == [[250]]


def test_every_setting_and_client_method_is_documented():
    table = (ROOT / "docs/configuration.md").read_text()
    for setting in (each for each in fields(Settings) if each.metadata):
        default = "none" if setting.default is None else f"`{str(setting.default).lower()}`"
        assert (
            f"| `{setting.metadata['variable']}` | {default} | {setting.metadata['help']} |"
            in table
        )
    guide = (ROOT / "docs/writing-a-job.md").read_text()
    methods = {name for name, value in vars(Client).items() if callable(value) and name[0] != "_"}
    assert {name for name in methods if f"`{name}(" not in guide} == {"close"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
