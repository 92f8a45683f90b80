"""Compares pairs of commits, with four git processes for them all and one for each target."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from scribe_handlers.proposals.model import Comparison, Heads, Status
from scribe_handlers.storage import GitError, LocalRepository
from scribe_worker import Signal

MAX_CONFLICTS = 100


class Pair(NamedTuple):
    source: str
    target: str


class _Distance(NamedTuple):
    ahead: int
    behind: int


class _Merge(NamedTuple):
    clean: bool
    paths: list[str]  # Can be empty for a conflict: a directory that was renamed two ways.


def missing_branch(heads: Heads) -> Comparison:
    status: Status = "target_missing" if heads.source else "source_missing"
    return Comparison(status=status, source_head=heads.source, target_head=heads.target)


async def compare(
    local: LocalRepository, pairs: Sequence[Pair], signal: Signal
) -> dict[Pair, Comparison]:
    """Raises `GitError` if any one of the pairs can't be compared."""
    bases = await _merge_bases(local, pairs)
    signal.check()
    counts = await _count_together(local, bases) if len(bases) > 1 else {}
    for pair in pairs:
        signal.check()
        if pair not in counts:
            counts[pair] = await _count(local, pair)
    changed = await _changed_files(local, bases)
    diverged = [pair for pair, base in bases.items() if base not in pair]
    merges: dict[Pair, _Merge] = {}
    for target in {pair.target for pair in diverged}:
        signal.check()
        merges |= await _merge(local, target, [pair for pair in diverged if pair.target == target])

    found = {}
    for pair in pairs:
        clean, paths = merges.get(pair, _Merge(True, []))
        status: Status = "clean" if clean else "conflict"
        if pair not in bases:
            status = "unrelated"
        elif bases[pair] == pair.source:
            status = "empty"
        found[pair] = Comparison(
            status=status,
            source_head=pair.source,
            target_head=pair.target,
            merge_base=bases.get(pair),
            ahead=counts[pair].ahead,
            behind=counts[pair].behind,
            changed_files=changed.get(pair),
            conflicts=paths[:MAX_CONFLICTS],
            conflict_count=len(paths),
        )
    return found


async def _merge_bases(local: LocalRepository, pairs: Sequence[Pair]) -> dict[Pair, str]:
    """The base that `git merge-base` would pick, for each pair that has one."""
    result = await local.git("rev-parse", *(f"{target}...{source}" for source, target in pairs))
    # Each range prints its two ends, then a line with a ^ for each base, best first.
    bases: dict[Pair, str] = {}
    ends = 0
    for line in result.text.split():
        if line.startswith("^"):
            pair = pairs[ends // 2 - 1]
            bases.setdefault(pair, line.removeprefix("^"))
        else:
            ends += 1
    if ends != 2 * len(pairs):
        raise _garbled("rev-parse")
    return bases


async def _count(local: LocalRepository, pair: Pair) -> _Distance:
    result = await local.git("rev-list", "--left-right", "--count", "...".join(pair), "--")
    ahead, behind = result.text.split()
    return _Distance(int(ahead), int(behind))


async def _count_together(local: LocalRepository, bases: dict[Pair, str]) -> dict[Pair, _Distance]:
    """Ahead and behind, from one walk down to the history that all of the pairs share."""
    shared = await local.git("merge-base", "--octopus", "--all", *set(bases.values()), ok=(0, 1))
    if not shared.stdout:
        return {}  # The walk would cover whole histories.
    heads = dict.fromkeys(head for pair in bases for head in pair)
    bits = {head: 1 << place for place, head in enumerate(heads)}
    walk = await local.git(
        "rev-list", "--topo-order", "--parents", *bits, "--not", *shared.text.split(), "--"
    )
    # A commit's mask has a bit for each head that reaches it. Children come before parents.
    masks = defaultdict(int, bits)
    commits: Counter[int] = Counter()
    for line in walk.text.splitlines():
        commit, *parents = line.split()
        mask = masks.pop(commit)
        commits[mask] += 1
        for parent in parents:
            masks[parent] |= mask

    def only(head: str, other: str) -> int:
        mine = bits[head]
        theirs = bits[other]
        return sum(count for mask, count in commits.items() if mask & mine and not mask & theirs)

    return {
        pair: _Distance(only(pair.source, pair.target), only(pair.target, pair.source))
        for pair in bases
    }


async def _changed_files(local: LocalRepository, bases: dict[Pair, str]) -> dict[Pair, int]:
    """The files that differ between each base and its source. A rename counts once."""
    if not bases:
        return {}
    request = _lines((pair.source, base) for pair, base in bases.items())
    result = await local.git("diff-tree", "--stdin", "--always", "-r", "-M", "--raw", stdin=request)
    # Each diff is its commit's ID, then a line a file. Git quotes a name that holds a newline.
    counts: list[int] = []
    for line in result.stdout.splitlines():
        if line.startswith(b":"):
            counts[-1] += 1
        else:
            counts.append(0)
    if len(counts) != len(bases):
        raise _garbled("diff-tree")
    return dict(zip(bases, counts, strict=True))


async def _merge(local: LocalRepository, target: str, pairs: Sequence[Pair]) -> dict[Pair, _Merge]:
    """Try each merge into `target`. Trees land in the scratch directory, and no commit is made."""
    request = _lines((target, pair.source) for pair in pairs)
    # `git merge` obeys the .gitattributes of the branch that is checked out.
    result = await local.git(
        "merge-tree", "--stdin", "--name-only", "--no-messages", stdin=request, attributes_of=target
    )
    # Each merge is 1 if clean or 0, its tree, its conflicts and an empty field.
    records = [record.split("\0") for record in result.text.split("\0\0")[:-1]]
    if len(records) != len(pairs) or any(len(record) < 2 for record in records):
        raise _garbled("merge-tree")
    merges = {}
    for pair, (clean, _, *paths) in zip(pairs, records, strict=True):
        merges[pair] = _Merge(clean == "1", _as_on_the_branches(pair, paths))
    return merges


def _as_on_the_branches(pair: Pair, paths: Iterable[str]) -> list[str]:
    """Where two kinds of thing want one path, git moves one aside to `PATH~COMMIT`."""
    aside = re.compile(rf"~({pair.source}|{pair.target})(_[0-9]+)?\Z")
    return list(dict.fromkeys(aside.sub("", path) for path in paths))


def _lines(rows: Iterable[tuple[str, str]]) -> bytes:
    return "".join(f"{first} {second}\n" for first, second in rows).encode()


def _garbled(command: str) -> GitError:
    return GitError(f"git {command} did not answer for every pair of commits")
