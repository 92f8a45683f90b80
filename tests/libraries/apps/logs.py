"""Handlers that log and print as applications do."""

import logging
import os
import sys
import time

from loguru import logger

from scribe_worker import App

app = App()
logging.getLogger("chatty").setLevel(logging.DEBUG)

match os.environ.get("SINK"):
    case "stderr":
        logger.remove()
        logger.add(sys.stderr, format="mine: {message}")
    case "file":
        logger.remove()
        logger.add("own.jsonl", serialize=True)
    case "stuck":
        logger.add(lambda _: time.sleep(1000), filter=lambda line: "job_" in line["message"])
    case "patched":
        logger.configure(
            extra={"service": "billing"}, patcher=lambda line: line["extra"].pop("card", None)
        )


@app.handler("says")
def says(job, signal):
    extra = {"order": 7, "key": "mine", "card": "4242", "error": ValueError("hush")}
    logging.getLogger("chatty").debug("debugging", extra=extra)
    logging.getLogger("quiet").debug("unwanted")
    logger.debug("unwanted")
    logger.info("from_loguru")


@app.handler("long")
def long(job, signal):
    for number in range(40):
        logger.info("long_line", number=number, text=job.key * 10_000)


@app.handler("dies")
def dies(job, signal):
    print("last words")
    os._exit(3)


@app.handler("fails")
def fails(job, signal):
    raise KeyError(job.payload["secret"])
