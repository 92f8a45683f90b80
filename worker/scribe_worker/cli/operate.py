"""`migrate`, `pause` and `resume`."""

from typing import Literal

import click

from scribe_worker._kit import output
from scribe_worker._model import validation
from scribe_worker.cli.root import settings_with
from scribe_worker.cli.session import with_backend


@click.command()
def migrate() -> None:
    """Install or upgrade the schema."""
    version, _ = with_backend(settings_with(), lambda backend: backend.store.installed())
    print(f"The schema is at version {version}.")


def _switch(action: Literal["pause", "resume"], help: str) -> click.Command:
    @click.command(action, help=help)
    @click.option("--queue", metavar="NAME", help="A queue; by default WORKER_QUEUE.")
    @click.option("--type", help="A type, in every queue of the realm.")
    @output.json_option
    def command(queue: str | None, type: str | None, as_json: bool) -> None:
        if queue is not None and type is not None:
            raise click.UsageError("Give either --queue or --type.")
        settings = settings_with(queue=queue)
        what, name = ("queue", settings.queue) if type is None else ("type", type)
        validation.check_name(what, name)
        was = with_backend(settings, lambda s: s.store.controls.switch(action, f"{what}:{name}"))
        if as_json:
            output.print_json({what: name, "paused": action == "pause", "wasPaused": was})
        elif action == "pause":
            print(f"The {what} {name} {'was already' if was else 'is'} paused.")
        else:
            print(f"The {what} {name} {'is resumed' if was else 'was not paused'}.")

    return command


pause = _switch("pause", "Start no more jobs of a queue or a type. Running ones finish.")
resume = _switch("resume", "Undo a pause.")
