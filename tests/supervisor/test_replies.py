"""An executor's end of its pipe to the supervisor."""

import asyncio
import os

from scribe_worker._executor import frames
from scribe_worker._executor.replies import Replies


def test_a_reply_to_a_dead_supervisor_is_not_logged_as_a_librarys_error(caplog):
    reading, writing = os.pipe()
    os.close(reading)

    async def reply():
        Replies(writing).send_soon(frames.Ready(), asyncio.get_running_loop())
        await asyncio.sleep(0)

    asyncio.run(reply())
    os.close(writing)
    assert caplog.records == []
