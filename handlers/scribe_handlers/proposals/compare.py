"""Compares pairs of commits, with five git processes however many pairs there are."""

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
    signal.check()
    merges = await _merge(local, [pair for pair, base in bases.items() if base not in pair])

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
            ahead=counts[pair][0],
            behind=counts[pair][1],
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
            bases.setdefault(pairs[ends // 2 - 1], line[1:])
        else:
            ends += 1
    if ends != 2 * len(pairs):
        raise _garbled("rev-parse")
    return bases


async def _count(local: LocalRepository, pair: Pair) -> tuple[int, int]:
    result = await local.git("rev-list", "--left-right", "--count", "...".join(pair), "--")
    ahead, behind = result.text.split()
    return int(ahead), int(behind)


async def _count_together(
    local: LocalRepository, bases: dict[Pair, str]
) -> dict[Pair, tuple[int, int]]:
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
        commits[mask := masks.pop(commit)] += 1
        for parent in parents:
            masks[parent] |= mask

    def only(head: str, other: str) -> int:
        mine, theirs = bits[head], bits[other]
        return sum(count for mask, count in commits.items() if mask & mine and not mask & theirs)

    return {
        pair: (only(pair.source, pair.target), only(pair.target, pair.source)) for pair in bases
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


async def _merge(local: LocalRepository, pairs: Sequence[Pair]) -> dict[Pair, _Merge]:
    """Try each merge. The trees land in the scratch directory, and no commit is made."""
    if not pairs:
        return {}
    request = _lines((target, source) for source, target in pairs)
    result = await local.git("merge-tree", "--stdin", "--name-only", "--no-messages", stdin=request)
    # Each merge is 1 if clean or 0, its tree, its conflicts and an empty field.
    records = [record.split("\0") for record in result.text.split("\0\0")[:-1]]
    if len(records) != len(pairs) or any(len(record) < 2 for record in records):
        raise _garbled("merge-tree")
    return {
        pair: _Merge(clean == "1", paths)
        for pair, (clean, _, *paths) in zip(pairs, records, strict=True)
    }


def _lines(rows: Iterable[tuple[str, str]]) -> bytes:
    return "".join(f"{first} {second}\n" for first, second in rows).encode()


def _garbled(command: str) -> GitError:
    return GitError(f"git {command} did not answer for every pair of commits")
