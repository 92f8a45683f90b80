"""What a web tier calls: see docs/built-in/python-api.md. Start at `Admin`."""

from scribe_handlers.api.admin import Admin
from scribe_handlers.api.assets import AssetJobStatus, AssetStatus, Matches
from scribe_handlers.api.operations import Operation, OperationFailed
from scribe_handlers.api.proposals import NewProposal
from scribe_handlers.assets.documents import File
from scribe_handlers.maintenance.model import Leftover, Purge, Rename, Report
from scribe_handlers.proposals.model import (
    Comparison,
    FeedEvent,
    NoSuchProposal,
    NumberTaken,
    Proposal,
    ProposalError,
    VersionConflict,
)

__all__ = [
    "Admin",
    "AssetJobStatus",
    "AssetStatus",
    "Comparison",
    "FeedEvent",
    "File",
    "Leftover",
    "Matches",
    "NewProposal",
    "NoSuchProposal",
    "NumberTaken",
    "Operation",
    "OperationFailed",
    "Proposal",
    "ProposalError",
    "Purge",
    "Rename",
    "Report",
    "VersionConflict",
]
