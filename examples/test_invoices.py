import asyncio

from examples.invoices import place_order
from scribe_worker import connect


def test_every_order_is_invoiced(scribe):
    for number in range(1, 6):
        asyncio.run(place_order(connect(), "account-7", number, cents=100))
    scribe.run_until_idle("examples.invoices:app")
    assert scribe.jobs.transaction("math::sum(SELECT VALUE cents FROM invoice)") == [500]
