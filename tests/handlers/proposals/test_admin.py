"""`scribe-admin proposals` and `incarnation`, through the command's own entry point."""

import asyncio
import json
import shlex
import sys

import pytest

from scribe_handlers.cli import main
from scribe_handlers.proposals.model import TRACK


@pytest.fixture
def admin(site, monkeypatch, capsys):
    async def run(line, *more, fails=False):
        """Returns the output, or for a command that must fail, its one line of error."""
        monkeypatch.setattr(sys, "argv", ["scribe-admin", *shlex.split(line), *more])

        def call():
            with pytest.raises(SystemExit) as exit:
                main()
            return exit.value.code

        code = await asyncio.to_thread(call)
        out, err = capsys.readouterr()
        assert bool(code) == fails, err
        assert not fails or (out, err.count("\n")) == ("", 1)
        return out + err

    return run


async def test_open_list_and_show(admin, site, repo):
    assert await admin("proposals list team/app") == "team/app has no proposals.\n"
    opened = await admin("proposals open team/app feature main --title 'Say two'")
    assert opened == "team/app #1 (feature -> main) is open.\n"
    assert " pending " in await admin("proposals list team/app")

    repo.commit("main", {"a.txt": "clash\n"})
    await site.run()
    row = (await admin("proposals list team/app")).splitlines()[1]
    assert " ".join(row.split()) == "1 open feature -> main conflict 1 2 1 Say two"
    assert "Conflict       a.txt\n" in await admin("proposals show team/app 1")
    assert json.loads(await admin("proposals list team/app --json"))["comparison"] == {
        "status": "conflict",
        "sourceHead": repo.head("feature"),
        "targetHead": repo.head("main"),
        "mergeBase": repo.git("merge-base", "main", "feature"),
        "ahead": 1,
        "behind": 2,
        "changedFiles": 1,
        "conflicts": ["a.txt"],
        "conflictCount": 1,
    }
    assert await admin("proposals list team/app --state closed --json") == ""


async def test_a_title_outside_the_locales_encoding_is_shown_escaped(admin, lab):
    await admin("proposals open team/app feature main --title 日本")
    command = ("proposals", "list", "team/app")
    shown = lab.run(*command, program="scribe-admin", PYTHONIOENCODING="latin-1").stdout
    assert r"\u65e5\u672c" in shown


async def test_every_state_change(admin, site):
    await site.open()
    steps = [("draft", "draft"), ("ready", "open"), ("close", "closed"), ("archive", "archived")]
    steps += [("reopen", "open"), ("merging", "merging"), ("merged", "merged")]
    for version, (action, state) in enumerate(steps, 1):
        changed = await admin(f"proposals {action} team/app 1 --if-version {version} --json")
        assert json.loads(changed)["state"] == state
    assert len(json.loads(await admin("proposals show team/app 1 --json"))["events"]) == 8


async def test_bad_input_gets_one_line_and_changes_nothing(admin, site):
    opened = await site.open()
    for line, reason in {
        "open team/app nope main": "has no branch 'nope'",
        "open team/app main main": "name two",
        "open team/gone feature main": "does not exist",
        "open ../app feature main": "not a repository name",
        "open team/app feature main --title ' '": "not blank",
        "edit team/app 1 --title \udcff": "UTF-8",
        "edit team/app 1 --target ''": "has no branch ''",
        "edit team/app 1": "Give --title",
        "close team/app 1 --if-version 7": "not at version 7",
        "reopen team/app 1": "is open",
        "show team/app 2": "has no proposal 2",
        f"show team/app {2**64}": "not in the range",
    }.items():
        assert reason in await admin(f"proposals {line}", fails=True)
    assert await site.all() == [opened]


async def test_opening_without_storage_says_what_to_set(admin, monkeypatch):
    monkeypatch.delenv("SCRIBE_STORAGE_ENDPOINT")
    assert "SCRIBE_STORAGE_ENDPOINT" in await admin("proposals open team/app a b", fails=True)


async def test_names_and_titles_stay_text(admin, site, repo):
    branch, title = "-é/$x';\u202e", '"; DELETE proposal; \x1b[2J[bold]'
    repo.branch(branch, "feature")
    await admin("proposals open --title", title, "--", "team/app", branch, "main")
    await site.run()
    stored = await site.get(1)
    assert (stored.source, stored.title, stored.comparison.status) == (branch, title, "clean")
    for command in ("list team/app", "show team/app 1"):
        shown = await admin(f"proposals {command}")
        assert "\\x1b[2J[bold]" in shown
        assert not {"\x1b", "\u202e"} & set(shown)


async def test_a_marker_is_written_once_and_never_strands_proposals_unasked(admin, site, repo):
    await site.open()
    assert "--force" in await admin("incarnation team/app", fails=True)
    await site.change(1, "close")
    marker = (await admin("incarnation team/app")).strip()
    assert repo.git("rev-parse", "refs/scribe/incarnation") == marker
    assert (await admin("incarnation team/app")).strip() == marker
    assert "earlier incarnation" in await admin("proposals reopen team/app 1", fails=True)

    await site.open()
    assert await site.jobs.get(TRACK, f"team/app/{marker}")
    assert (await admin("incarnation team/app --force")).strip() != marker
    await site.jobs.delete_jobs({"incarnation": marker})
    assert "No job tracks #2" in await admin("proposals list team/app")


async def test_a_remote_repository_is_never_marked(server, admin):
    assert "file://" in await admin("incarnation team/app", fails=True)


async def test_a_dot_repository_and_a_latin_1_branch_are_accepted(admin, site, repo):
    repo.branch("caf\udce9", "feature")
    repo.path.rename(repo.path.with_name(".github.git"))
    site.name = "team/.github"
    for number, spelling in enumerate(("caf\udce9", r"caf\xe9"), 41):
        opened = await admin(f"proposals open --number {number} team/.github", spelling, "main")
        assert opened == f"team/.github #{number} (caf\\xe9 -> main) is open.\n"
    await site.run()
    assert [await site.status(41), await site.status(42)] == ["clean", "clean"]
    assert await admin("pushed team/.github") == "Woke proposal.repository for team/.github.\n"
    assert await admin("pushed team/other") == "team/other has no job to wake.\n"
