"""Runs a command on a terminal of its own."""

import os
import pty
import re
import select
import subprocess
import termios
from contextlib import contextmanager, suppress

from tests.support.worker import BIN, PATIENCE, until


class Terminal:
    def __init__(self, ours, theirs, process):
        self._ours = ours
        self._theirs = theirs
        self._process = process
        self._shown = b""

    @property
    def text(self):
        """All that has been drawn, without colours and cursor movements."""
        with suppress(OSError):
            while select.select([self._ours], [], [], 0)[0]:
                self._shown += os.read(self._ours, 65536)
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self._shown.decode(errors="replace"))

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._theirs)[3] & termios.ECHO)

    def wait_for(self, text):
        until(lambda: text in self.text)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def exit_code(self):
        until(lambda: self.text is not None and self._process.poll() is not None)
        return self._process.wait(PATIENCE)


@contextmanager
def on_terminal(lab, *arguments):
    ours, theirs = pty.openpty()
    environment = lab.environment({"TERM": "xterm", "COLUMNS": 120, "LINES": 50})
    command = [BIN / "scribe-worker", *arguments]
    process = subprocess.Popen(command, env=environment, stdin=theirs, stdout=theirs, stderr=theirs)
    terminal = Terminal(ours, theirs, process)
    try:
        yield terminal
    finally:
        process.kill()
        process.wait()
        print(terminal.text[-3000:])
        os.close(ours)
        os.close(theirs)
