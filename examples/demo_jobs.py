"""The jobs that scripts/demo runs beside the built-in ones."""

import asyncio

from scribe_worker import App, Done, Job, Signal, Wait, Wake

app = App()


@app.handler("mail.send", keep_result=60)
async def send_mail(job: Job[dict], signal: Signal) -> None:
    await asyncio.sleep(0.05)  # As long as a mail server might take.


@app.handler("squares.sum")
async def sum_squares(job: Job[dict], signal: Signal) -> Wait | Done[int]:
    squares = await job.children()
    if squares is None:
        return Wait([Wake("square", str(n)) for n in range(1, int(job.key) + 1)])
    return Done(sum(square.result for square in squares))


@app.handler("square")
async def square(job: Job[dict], signal: Signal) -> Done[int]:
    return Done(int(job.key) ** 2)
