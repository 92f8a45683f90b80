"""What to tell someone whose proposals are of another incarnation than their repository. No I/O."""

import shlex

from scribe_handlers.proposals.model import Tracked
from scribe_handlers.storage import INCARNATION_REF

UNMARKED = "unmarked"
"""How a person names the incarnation of proposals that were opened without a marker."""


def advice(tracked: Tracked, marker: str) -> str:
    """`marker` is the one that the repository has now, or ""."""
    repo = tracked.repo
    old = tracked.incarnation or UNMARKED
    command = shlex.join(["scribe-admin", "incarnation", repo, "--adopt", old])
    if marker:
        return (
            f"{repo} now has the marker {marker}, not that of the earlier incarnation ({old}). "
            "If the repository was replaced, close its earlier proposals and open new ones. "
            f"If it is the same one, this resumes tracking: {command}"
        )
    return (
        f"The marker of {repo} is missing: {INCARNATION_REF} was {old}, "
        "and `git push --mirror` deletes it. "
        "If the repository was replaced, close its earlier proposals and open new ones. "
        f"If it is the same one, this restores it and resumes tracking: {command}"
    )
