"""The batched comparison against one plain git command for each figure."""

import random
import re
from pathlib import Path

import pytest

from scribe_handlers.proposals.compare import MAX_CONFLICTS, Pair, compare
from scribe_handlers.proposals.model import Comparison
from scribe_handlers.storage import configured_storage
from scribe_worker import Signal
from tests.support.git import Repo, git

PATHS = ["a.txt", "b.txt", "c d.txt", "src/é.py", "src/m.py", "new\nline", ":colon", "logo.bin"]


def plain_git(repo, source, target):
    heads = {"source_head": source, "target_head": target}
    ahead, behind = repo.git("rev-list", "--left-right", "--count", f"{source}...{target}").split()
    heads |= {"ahead": int(ahead), "behind": int(behind)}
    if not (base := repo.git("merge-base", target, source, ok=(0, 1))):
        return Comparison(status="unrelated", **heads)
    changed = repo.git("diff", "--name-only", f"{target}...{source}").splitlines()
    merged = repo.git("merge-tree", "--write-tree", "--name-only", "-z", target, source, ok=(0, 1))
    # Only a merge with conflicts has an empty field, which comes before its messages.
    fields = merged.split("\0")[1:-1]
    conflicts = fields[: fields.index("")] if fields else []
    # A path that git moved aside is named as it is on the branches.
    conflicts = list(dict.fromkeys(path.partition("~")[0] for path in conflicts))
    return Comparison(
        status="conflict" if fields else "clean" if int(ahead) else "empty",
        merge_base=base,
        changed_files=len(changed),
        conflicts=conflicts,
        conflict_count=len(conflicts),
        **heads,
    )


class History:
    """Random edits, renames, binary files, merges and force pushes, on a few branches."""

    def __init__(self, repo, seed):
        self.repo, self.random = repo, random.Random(seed)
        self.files, self.heads = {}, {}
        self.commit("main", [], {path: self.content(path) for path in PATHS})
        for number in range(4):
            self.edit(f"topic/{number}", self.heads["main"])

    def content(self, path):
        if path.endswith(".bin"):
            return b"\0" + self.random.randbytes(64)
        return b"".join(b"%d\n" % self.random.getrandbits(60) for _ in range(20))

    def commit(self, branch, parents, files):
        old = self.files[parents[0]] if parents else {}
        changes = {path: None for path in old if path not in files}
        changes |= {path: data for path, data in files.items() if old.get(path) != data}
        self.heads[branch] = self.repo.commit(branch, changes, parents=parents)
        self.files[self.heads[branch]] = files

    def edit(self, branch, parent):
        files = dict(self.files[parent])
        for path in self.random.sample(sorted(files), min(2, len(files))):
            chance = self.random.random()
            if chance < 0.25:
                files[f"moved{self.random.randrange(3)}/{path[-12:].lstrip('/')}"] = files.pop(path)
            elif chance < 0.3 and len(files) > 3:
                del files[path]
            else:
                lines = files[path].split(b"\n")
                lines[self.random.randrange(len(lines))] += b"%d" % self.random.getrandbits(20)
                files[path] = b"\n".join(lines)
        self.commit(branch, [parent], files)

    def merge(self, branch, ours, theirs):
        self.commit(branch, [ours, theirs], self.files[theirs] | self.files[ours])

    def step(self):
        one, other = self.random.sample(sorted(self.heads), 2)
        ours, theirs = self.heads[one], self.heads[other]
        chance = self.random.random()
        if chance < 0.5:
            self.edit(one, ours)
        elif chance < 0.65:
            self.edit(one, self.random.choice(list(self.files)))  # A force push.
        elif chance < 0.8:
            self.merge(one, ours, theirs)
        else:  # Criss-cross.
            self.merge(one, ours, theirs)
            self.merge(other, theirs, ours)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(2, 20))]
)
async def test_comparisons_agree_with_plain_git(site, tmp_path, seed):
    repo = Repo.create(tmp_path / "repositories", "team/random")
    site.name = repo.name
    history = History(repo, seed)
    branches = sorted(history.heads)
    repo.commit("orphan", {"a.txt": "alone\n"})
    pairs = [(s, t) for s in branches for t in branches[:3] if s != t] + [("orphan", "main")]
    for source, target in pairs:
        await site.open(source, target)

    statuses, several_bases = set(), False
    for _ in range(3):
        for _ in range(8):
            history.step()
        await site.run_pass()
        heads = history.heads | {"orphan": repo.head("orphan")}
        for proposal in await site.all():
            source, target = heads[proposal.source], heads[proposal.target]
            assert proposal.comparison == plain_git(repo, source, target)
            statuses.add(proposal.comparison.status)
            several_bases |= "\n" in repo.git("merge-base", "--all", source, target, ok=(0, 1))
    if seed < 2:  # Guards against a generator that stops making the hard cases.
        assert statuses >= {"clean", "conflict", "unrelated"}
        assert several_bases


def contents(repo):
    """Not times: git touches an existing object when a trial merge produces the same one."""
    return {path: path.is_file() and path.read_bytes() for path in repo.path.rglob("*")}


async def compared(repo, *branches):
    pairs = [Pair(repo.head(source), repo.head(target)) for source, target in branches]
    async with configured_storage().objects(repo.name, sum(pairs, ())) as local:
        found = await compare(local, pairs, Signal())
    return [found[pair] for pair in pairs]


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
async def test_awkward_pairs_share_a_batch_and_the_repository_is_not_written(
    repo, tmp_path, object_format
):
    repo = Repo.create(tmp_path / "repositories", "team/awkward", object_format=object_format)
    text = {name: f"{name}\n" * 20 for name in "xy"}
    old = repo.commit("main", {"dir/x": text["x"], "dir/y": text["y"]})
    repo.branch("old", old)
    split = {"dir/x": None, "dir/y": None, "one/x": text["x"], "two/y": text["y"]}
    repo.commit("split", split, parents=["main"])
    repo.commit("file", {"thing": "file", "\udcff": "ours"}, parents=["main"])
    repo.commit("nothing", {}, parents=["main"])
    repo.commit("main", {"dir/z": "z", "thing/inside": "folder", "\udcff": "theirs"})
    repo.branch("same", "main")
    repo.commit("pages", {"index.html": "1"})
    repo.commit("pages-next", {"index.html": "2"}, parents=["pages"])
    branches = [(source, "main") for source in ("split", "file", "nothing", "old", "same")]
    branches += [("pages-next", "pages"), ("pages", "main")]

    before = contents(repo)
    found = await compared(repo, *branches)

    assert contents(repo) == before
    statuses = ["conflict", "conflict", "clean", "empty", "empty", "clean", "unrelated"]
    assert [comparison.status for comparison in found] == statuses
    assert found == [plain_git(repo, repo.head(s), repo.head(t)) for s, t in branches]


async def test_the_list_of_conflicts_is_bounded(repo):
    paths = [f"{number:03}.txt" for number in range(MAX_CONFLICTS + 20)]
    for branch in ("feature", "main"):
        repo.commit(branch, dict.fromkeys(paths, branch))
    [found] = await compared(repo, ("feature", "main"))
    assert (found.conflicts, found.conflict_count) == (paths[:MAX_CONFLICTS], len(paths))


def git_reads_attributes():
    version = re.search(r"(\d+)\.(\d+)", git(Path(), "version"))
    return (int(version[1]), int(version[2])) >= (2, 43)


def real_merge(repo, tmp_path, source, target):
    """The paths that `git merge` leaves in conflict, in a clone that has `target` checked out."""
    clone = tmp_path / f"clone-{target}"
    git(tmp_path, "clone", "-q", "--branch", target, str(repo.path), str(clone))
    git(clone, "merge", f"origin/{source}", ok=(0, 1))
    return git(clone, "diff", "--name-only", "--diff-filter=U").split()


@pytest.mark.skipif(not git_reads_attributes(), reason="needs git 2.43")
async def test_each_targets_attributes_apply_as_in_git_merge_and_run_no_program(repo, tmp_path):
    lines = "".join(f"{number}\n" for number in range(20))
    repo.commit("main", {"art/a.svg": lines, "NEWS": "old\n", "driven": "old\n"})
    ours = {"art/a.svg": f"first\n{lines}", "NEWS": "old\nours\n", "driven": "ours\n"}
    repo.commit("topic", ours, parents=["main"])
    repo.commit("main", {"art/a.svg": f"{lines}last\n", "NEWS": "old\ntheirs\n", "driven": "?\n"})
    attributes = {
        ".gitattributes": "NEWS merge=union\ndriven merge=own filter=own diff=own\n",
        "art/.gitattributes": "*.svg binary\n",
    }
    repo.commit("marked", attributes, parents=["main"])
    for key in ("merge.own.driver", "filter.own.clean", "filter.own.smudge", "diff.own.textconv"):
        repo.git("config", key, f"touch {tmp_path}/ran")

    plain, marked = await compared(repo, ("topic", "main"), ("topic", "marked"))

    assert not (tmp_path / "ran").exists()
    assert plain.conflicts == real_merge(repo, tmp_path, "topic", "main") == ["NEWS", "driven"]
    assert marked.conflicts == real_merge(repo, tmp_path, "topic", "marked")
    assert marked.conflicts == ["art/a.svg", "driven"]


async def test_two_kinds_of_thing_at_one_path_conflict_under_that_path_once(repo):
    blob = repo.git("rev-parse", "feature:a.txt")
    listing = f"{repo.git('ls-tree', 'feature')}\n120000 blob {blob}\tlink\n"
    tree = repo.git("mktree", stdin=listing.encode())
    repo.branch("feature", repo.git("commit-tree", "-m", "A link", "-p", "feature", tree))
    repo.commit("feature", {"docs": "a file", "notes~1": "ours"})
    repo.commit("main", {"docs/index": "a folder", "link": "a file", "notes~1": "theirs"})
    for found in await compared(repo, ("feature", "main"), ("main", "feature")):
        assert (found.conflicts, found.conflict_count) == (["docs", "link", "notes~1"], 3)
