"""What is particular to SurrealDB: users' own statements, and rows that others write."""

import pytest

from scribe_worker import QueryError
from scribe_worker._store.protocol import Statements
from tests.contracts.stores import surreal, wakes


@pytest.fixture
async def open_realm(scribe):
    async with surreal() as opener:
        yield opener


async def sql(realm, text, **variables):
    statements = Statements(text, {"realm": realm.realm, **variables})
    return await realm.store.sql.transact(statements, [], None)


async def test_a_rolled_back_transaction_leaves_nothing(realm, store):
    with pytest.raises(QueryError, match="out of stock"):
        await store.sql.transact(Statements("THROW 'out of stock'", {}), wakes(), None)
    assert await realm.count() == 0


async def test_a_row_edited_by_hand_is_refused_or_passed_over(realm):
    await realm.wake("k", "damaged")
    edit = "UPDATE background_job:[$realm, 't', 'damaged'] SET "
    for assignment in ("generation = rand::uuid()", "attempts = 'x'", "runAt = 5", "payload = 5"):
        with pytest.raises(QueryError, match="coerce"):
            await sql(realm, edit + assignment)
    await sql(realm, edit + "queue = NONE")
    assert [row.key for row in await realm.due("damaged", "k")] == ["k"]
