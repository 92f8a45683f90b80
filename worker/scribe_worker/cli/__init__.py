"""The `scribe-worker` command."""

import sys


def main() -> None:
    if sys.argv[1:] == ["healthcheck"]:  # It runs every few seconds, so it skips all the rest.
        from scribe_worker._observe.heartbeat import check

        sys.exit(check())

    from scribe_worker.cli.root import run

    sys.exit(run())
