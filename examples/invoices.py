"""Invoices each account's orders, a page at a time. docs/how-to/paging.md explains it."""

from scribe_worker import App, Client, Job, JobType, Next, Signal, Wake

PAGE = 2

INVOICE = JobType("invoice.write")  # The key is the account.

app = App()


async def place_order(jobs: Client, account: str, number: int, cents: int) -> None:
    await jobs.transaction(
        "CREATE purchase SET account = $account, number = $number, cents = $cents",
        {"account": account, "number": number, "cents": cents},
        wakes=[Wake(INVOICE, account)],
    )


@app.handler(INVOICE, timeout=60)
async def write_invoices(job: Job[dict], signal: Signal) -> Next[dict] | None:
    after = await job.load(int) or 0  # The last order that this pass has invoiced.
    [orders] = await job.client.transaction(
        "SELECT number, cents FROM purchase WHERE account = $account AND number > $after "
        "ORDER BY number LIMIT $page",
        {"account": job.key, "after": after, "page": PAGE},
    )
    if not orders:
        return None
    await job.save(
        orders[-1]["number"],
        # An invoice is named after its order, so the next pass adds no second one.
        """FOR $order IN $orders {
            UPSERT type::record("invoice", [$account, $order.number]) SET cents = $order.cents
        }""",
        {"account": job.key, "orders": orders},
    )
    job.count(invoices=len(orders))
    return Next()
