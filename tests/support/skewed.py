"""The test app, in a worker whose wall clock is CLOCK_SKEW seconds off."""

import os
import time

import time_machine

from tests.support.app import app

time_machine.travel(time.time() + float(os.environ["CLOCK_SKEW"])).start()

__all__ = ["app"]
