"""Invoices each account's orders, a page at a time. docs/writing-a-job.md explains it."""

from functools import cache

import msgspec

from scribe_worker import App, Client, Job, Next, Signal, Wake, connect

PAGE = 2

app = App()
database = cache(connect)  # One client for each executor, opened on first use.


class Billing(msgspec.Struct):
    after: int = 0  # The last order billed.


async def place_order(jobs: Client, account: str, number: int, cents: int) -> None:
    await jobs.transaction(
        "CREATE purchase SET account = $account, number = $number, cents = $cents",
        {"account": account, "number": number, "cents": cents},
        wakes=[Wake("invoice.write", account, payload=Billing())],
    )


@app.handler("invoice.write", payload=Billing, timeout=60)
async def write_invoices(job: Job[Billing], signal: Signal) -> Next[Billing] | None:
    [orders] = await database().transaction(
        "SELECT * FROM purchase WHERE account = $account AND number > $after "
        "ORDER BY number LIMIT $page",
        {"account": job.key, "after": job.payload.after, "page": PAGE},
    )
    for order in orders:
        signal.check()
        await database().transaction(  # Named after its order, so a second run changes nothing.
            "UPSERT type::record('invoice', [$order.account, $order.number]) "
            "SET cents = $order.cents",
            {"order": order},
        )
        job.count(invoices=1)
    return Next(payload=Billing(orders[-1]["number"])) if len(orders) == PAGE else None
