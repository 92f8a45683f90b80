"""`scribe-admin pushed` and `incarnation`: what a Git host runs for one repository."""

import click

from scribe_handlers.cli.session import with_admin
from scribe_worker._kit.output import json_option, print_json, say


@click.command()
@click.argument("repo")
@click.option("--quiet", "-q", is_flag=True, help="Print only errors, as a hook should.")
@json_option
def pushed(repo: str, quiet: bool, as_json: bool) -> None:
    """Have the jobs of REPO look at it now. Run it from a post-receive hook."""
    woken = with_admin(lambda admin: admin.pushed(repo))
    if quiet:
        return
    if as_json:
        print_json({"repo": repo, "woken": woken})
    elif woken:
        say(f"Woke {', '.join(woken)} for {repo}.")
    else:
        say(f"{repo} has no job to wake.")


@click.command()
@click.argument("repo")
@click.option("--force", is_flag=True, help="Write a new marker, and stop tracking its proposals.")
@click.option(
    "--adopt", metavar="ID", help="Track the proposals of this earlier marker, or of `unmarked`."
)
def incarnation(repo: str, force: bool, adopt: str | None) -> None:
    """Mark a repository, to tell it from any other that has had or will have its name.

    Prints the marker. Needs a file:// endpoint, so run it where the repositories are.
    """
    say(with_admin(lambda admin: admin.mark(repo, force=force, adopt=adopt)))
