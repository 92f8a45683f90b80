"""`scribe-admin`: the web tier's side of the built-in jobs."""

import io
import sys
from typing import NoReturn

import click
from loguru import logger

from scribe_handlers.cli.access import access
from scribe_handlers.cli.assets import assets
from scribe_handlers.cli.maintenance import leftovers, purge, rename
from scribe_handlers.cli.proposals import proposals
from scribe_handlers.cli.repository import incarnation, pushed
from scribe_worker import PublicError, printable


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="scribe-worker", message="%(prog)s %(version)s")
def admin() -> None:
    """Manage proposals, assets, orphaned data and the service account."""


admin.add_command(access)
admin.add_command(incarnation)
admin.add_command(proposals)
admin.add_command(assets)
admin.add_command(leftovers)
admin.add_command(purge)
admin.add_command(pushed)
admin.add_command(rename)


def main() -> None:
    """An error becomes one line, and never a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Users' text may not fit the locale's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    logger.disable("")  # The code that the worker shares logs events, which are not for people.
    try:
        sys.exit(admin.main(prog_name="scribe-admin", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        _fail("Stopped.")
    except PublicError as error:
        _fail(str(error))
    except Exception as error:  # Its text may quote a secret.
        _fail(f"Stopped by {type(error).__name__}.")
    finally:
        logger.enable("")


def _fail(message: str, code: int = 1) -> NoReturn:
    print(f"scribe-admin: {printable(message)}", file=sys.stderr)
    sys.exit(code)
