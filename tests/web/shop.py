"""An app with a little of everything that the dashboard shows."""

import asyncio
import random

from scribe_worker import App, Done, GiveUp, Limit, Park, PublicError, Wait, Wake

app = App()


@app.handler("email.send", per_slot=20, keep_result=3600)
async def send_email(job, signal):
    await asyncio.sleep(job.payload.get("seconds", 0))
    return Done({"messageId": job.key})


@app.handler("webhook.deliver", per_slot=50, group_limit=Limit(running=3), backoff=(600, 3600))
async def deliver(job, signal):
    await asyncio.sleep(job.payload.get("seconds", 0) * random.uniform(0.5, 1.5))
    if status := job.payload.get("status"):
        raise PublicError(f"The endpoint answered {status}.", code=f"http_{status}")


@app.handler("invoice.charge", max_attempts=3, backoff=(0.01, 0.02))
async def charge(job, signal):
    if reason := job.payload.get("declined"):
        raise GiveUp(reason, code="card_declined")
    job.count(cents=job.payload["cents"])


@app.remedy("card_declined")
def ask_for_another_card(job):
    return f"Ask for another card, then retry the job:\n  shopctl cards request {job.key}"


@app.handler("video.encode")
async def encode(job, signal):
    for frame in range(job.payload.get("frames", 2400)):
        job.progress(frame, job.payload.get("frames", 2400))
        await asyncio.sleep(0.2)


@app.handler("export.account")
async def export(job, signal):
    if await job.children() is not None:
        return None
    sent = [Wake("email.send", f"{job.key}/{part}") for part in ("orders", "invoices")]
    return Wait([*sent, Wake("export.archive", job.key, queue="exports")])


@app.handler("storage.audit")
async def audit(job, signal):
    leftovers = [
        {"repo": "acme/old-site", "state": "gone", "counts": {"jobs": 2, "thumbnails": 418}},
        {"repo": "acme/api", "state": "renamed", "counts": {"search": 96}, "renamedTo": "acme/v2"},
    ]
    stores = {"jobs": 1204, "search": 88213, "thumbnails": 20117}
    report = {"state": "done", "stores": stores, "skipped": {}, "truncated": False}
    return Park(payload=report | {"leftovers": leftovers})


@app.handler("report.daily", cron="0 6 * * *", tz="Europe/Paris")
@app.handler("sessions.expire", every=900)
async def recur(job, signal):
    pass
