"""An app that does at import what applications do."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy
import requests
from dotenv import load_dotenv
from loguru import logger

from scribe_worker import App, connect_blocking

load_dotenv(".env", override="OVERRIDE" in os.environ)
app = App()

if url := os.environ.get("WARM_UP"):
    requests.get(url)  # Closed again, so harmless.
    session = requests.Session()
    session.get(url)
    pool = ThreadPoolExecutor(1, thread_name_prefix="resizer")
    pool.submit(int).result()

if "SEED" in os.environ:
    numpy.random.seed(1)
unseeded = numpy.random.default_rng()
seeded = numpy.random.default_rng(2**127 + 12345)


@app.handler("draws")
def draws(job, signal):
    logger.info(
        "drawn", shared=numpy.random.random(), unseeded=unseeded.random(), seeded=seeded.random()
    )


@app.handler("where")
def where(job, signal):
    with connect_blocking() as jobs:
        logger.info("producing", queue=jobs.queue, queues=os.environ["WORKER_QUEUE"])
