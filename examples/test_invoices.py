import asyncio

import pytest

from examples.invoices import place_order
from scribe_worker import connect


async def place_orders(*numbers):
    async with connect() as jobs:
        for number in numbers:
            await place_order(jobs, "account-7", number, cents=100)


@pytest.mark.heavy
def test_every_order_is_invoiced_once_even_if_it_arrives_behind_the_cursor(scribe):
    total = "math::sum(SELECT VALUE cents FROM invoice)"

    asyncio.run(place_orders(2, 3, 4, 5, 6))
    scribe.run_until_idle("examples.invoices:app")
    assert scribe.jobs.transaction(total) == [500]

    asyncio.run(place_orders(1))
    scribe.run_until_idle("examples.invoices:app")
    assert scribe.jobs.transaction(total) == [600]
