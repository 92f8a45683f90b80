"""Stores a batch of outcomes, each by the cheapest statement that does all that it needs."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC
from typing import Any

import cbor2
import msgspec

from scribe_worker._model.clock import seconds_as_micros
from scribe_worker._model.rows import Link, Write
from scribe_worker._store.protocol import Fate
from scribe_worker._store.surreal import queries
from scribe_worker._store.surreal.realm import Realm
from scribe_worker._store.surreal.tables import digests
from scribe_worker.errors import QueryError, Unavailable
from scribe_worker.records import DEAD

SQL = queries.load("settling.surql")


async def settle(realm: Realm, writes: Sequence[Write]) -> tuple[list[Fate], list[Link]]:
    """Each write's fate, and the links of the parents that were told of an end."""
    retiring, updates, others = _sort(writes)
    variables: dict[str, Any] = {}
    names = []
    if retiring:
        names.append("retire")
        variables["retiring"] = [realm.job(write.row.id) for write in retiring]
        variables["generations"] = [write.row.generation for write in retiring]
    if updates:
        names.append("update")
        variables["updates"] = cbor2.dumps([_outcome(realm, write) for write in updates])
    if others:
        names.append("with_all_it_keeps")
        variables["others"] = cbor2.dumps([_whole(realm, write) for write in others])
    if result_types := {write.row.type for write in others if write.keep_result}:
        names.append("note_result_types")
        variables["realm"] = queries.record("background_job_realm", realm.name)
        variables["result_types"] = list(result_types)

    sql = "".join(SQL[name] for name in names)
    # One busy job can make a large batch conflict for ever, so the caller splits it instead.
    replies = await realm.query(f"BEGIN;{sql}COMMIT;", variables, retry_conflicts=len(writes) == 1)
    results = dict(zip(names, replies[1:], strict=False))

    retired = results.get("retire", ())
    applied = {*(variables["generations"] if retired is True else retired)}
    applied.update(results.get("update", ()))
    fates_of_others = {}
    links = []
    for write, (fate, told) in zip(others, results.get("with_all_it_keeps", ()), strict=True):
        fates_of_others[id(write)] = Fate(fate)
        links += told
    fates = [
        Fate.APPLIED
        if write.row.generation in applied
        else fates_of_others.get(id(write), Fate.STALE)
        for write in writes
    ]
    if Fate.STALE in fates:
        stale = [write for write, fate in zip(writes, fates, strict=True) if fate is Fate.STALE]
        # A run that failed has not served the wakes before it.
        if served := [write for write in stale if write.last_error is None]:
            await _note_followed(realm, served)
    return fates, links


def _sort(writes: Sequence[Write]) -> tuple[list[Write], list[Write], list[Write]]:
    retiring = []
    updates = []
    others = []
    for write in writes:
        if not write.is_plain:
            others.append(write)
        elif write.retire:
            retiring.append(write)
        else:
            updates.append(write)
    return retiring, updates, others


def _outcome(realm: Realm, write: Write) -> dict[str, Any]:
    fields = {
        "id": realm.job(write.row.id),
        "generation": write.row.generation,
        "micros": seconds_as_micros(write.delay),
        "at": write.at and write.at.astimezone(UTC).isoformat(),
        "payload": write.payload and msgspec.json.decode(write.payload),
        "attempts": write.attempts,
        "lastError": write.last_error,
        "failure": msgspec.to_builtins(write.failure),
        "dead": True if write.at == DEAD else None,
        "finishes": write.finishes,
    }
    return queries.present(fields)


def _whole(realm: Realm, write: Write) -> dict[str, Any]:
    fields = {
        "retire": write.retire,
        "created": write.row.created_at,
        "step": write.row.pass_step,
        "run": write.run,
        "parents": write.row.parents,
        "ending": write.ending,
        "result": write.result and write.result.decode(),
        "forgetResult": write.forget_result,
    }
    if write.keep_result:
        fields["keep"] = {
            "micros": seconds_as_micros(write.keep_result),
            "seconds": round(write.seconds, 3),
            "digests": digests(msgspec.json.decode(write.row.payload)),
        }
    return _outcome(realm, write) | queries.present(fields)


async def _note_followed(realm: Realm, stale: Sequence[Write]) -> None:
    runs = []
    for write in stale:
        row = write.row
        series = row.generation
        if row.postponed is not None and row.postponed.by == row.generation:
            series = row.postponed.series
        run = {"series": series, "began": write.read_at, "traces": row.traces}
        runs.append({"id": realm.job(row.id), **run})
    # Without it the job only runs sooner than it need, and the outcomes are stored by now.
    with suppress(QueryError, Unavailable):
        await realm.query(SQL["followed"], {"runs": runs}, seconds=1.25)
