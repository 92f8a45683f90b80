"""`scribe-admin access`, run as an administrator runs it."""

import json
import os
import stat
from datetime import UTC, datetime, timedelta

import pytest

from scribe_handlers.access.grants import Grants
from scribe_worker import PublicError


def refusal(done):
    assert done.returncode != 0
    (line,) = done.stderr.splitlines()
    return line


def listed(deployed):
    lines = deployed.admin("credentials", "list", deployed.account, "--json").splitlines()
    return {row["id"]: row["expiresAt"] for row in map(json.loads, lines)}


@pytest.mark.heavy
def test_a_credential_is_private_and_replaces_the_old_file_whole(deployed):
    old = deployed.credential()
    owner = 1000 if os.getuid() == 0 else os.getuid()
    os.chown(deployed.credential_file, owner, -1)
    with deployed.credential_file.open() as reader:
        new = deployed.issue("--days", "30")
        assert json.load(reader) == old

    details = deployed.credential_file.stat()
    assert (stat.S_IMODE(details.st_mode), details.st_uid) == (0o600, owner)
    assert deployed.vault.token not in deployed.credential_file.read_text()
    held = listed(deployed)
    assert set(held) == {old["id"], new}
    left = datetime.fromisoformat(held[new]) - datetime.now(UTC)
    assert timedelta(days=29) < left <= timedelta(days=30)

    deployed.admin("credentials", "revoke", deployed.account, old["id"])
    assert set(listed(deployed)) == {new}


@pytest.mark.heavy
def test_a_command_that_fails_says_why_in_a_line_and_changes_nothing(deployed, tmp_path):
    account, before = deployed.account, deployed.credential()
    create = ("credentials", "create", account, "--output", deployed.credential_file)
    for args, env, expected in [
        (create, {"VAULT_TOKEN": "wrong"}, "VAULT_TOKEN"),
        (create, {"VAULT_TOKEN": ""}, "VAULT_TOKEN"),
        (create, {"SCRIBE_AUTH_SERVER": "http://127.0.0.1"}, "https://"),
        (create, {"SCRIBE_AUTH_CA_FILE": str(tmp_path / "none")}, "SCRIBE_AUTH_CA_FILE"),
        (create, {"SCRIBE_AUTH_TLS_SERVER_NAME": "wrong.localhost"}, "not trusted"),
        ((*create[:-1], tmp_path / "none/file"), {}, "folder must exist"),
        (("credentials", "create", "nobody", *create[3:]), {}, "account create nobody"),
        (("credentials", "revoke", account, "abc"), {}, "no credential abc"),
        (("account", "disable", "nobody"), {}, "no account nobody"),
        (("account", "create", "../sys"), {}, "not a valid ACCOUNT"),
    ]:
        assert expected in refusal(deployed.try_admin(*args, **env))
    assert "365" in deployed.try_admin(*create, "--days", "366").stderr
    assert deployed.credential() == before
    assert set(listed(deployed)) == {before["id"]}
    assert not list(deployed.folder.glob(".credential-*"))


@pytest.mark.heavy
def test_a_credential_takes_no_key_from_the_ca_file(deployed, tmp_path):
    ca = deployed.vault.ca_file.read_text()
    key = deployed.vault.ca_file.with_name("server.key").read_text()
    (tmp_path / "both.pem").write_text(key + ca, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "token").write_text(f"{deployed.vault.token}\r\n", encoding="utf-8-sig")
    deployed.admin_env["VAULT_TOKEN"] = ""
    deployed.admin(
        *("--ca-file", tmp_path / "both.pem", "--token-file", tmp_path / "token"),
        *("credentials", "create", deployed.account, "--output", deployed.credential_file),
    )
    assert deployed.credential()["ca"] == ca


def test_grants_are_open_to_nginx_whatever_the_umask_and_leave_nothing_behind(tmp_path):
    grants = Grants(tmp_path, "scribe-web")
    umask = os.umask(0o077)
    try:
        for scope in ("team", "team/", "other/app"):
            grants.add(scope)
    finally:
        os.umask(umask)
    assert grants.scopes() == ["other/app", "team"]
    assert {p.stat().st_mode & 0o777 for p in tmp_path.rglob("*") if p.is_dir()} == {0o755}

    for scope in grants.scopes():
        grants.remove(scope)
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(PublicError, match="no grant on team"):
        grants.remove("team")


@pytest.mark.parametrize("scope", ["", "..", "../x", "/etc", "team/../..", "a/b/c", "team/app.git"])
def test_a_bad_scope_is_refused(tmp_path, scope):
    with pytest.raises(PublicError, match="is not a"):
        Grants(tmp_path, "scribe-web").add(scope)
    assert list(tmp_path.iterdir()) == []


def test_a_grant_on_a_machine_without_the_grants_folder_is_refused(tmp_path):
    with pytest.raises(PublicError, match="SCRIBE_GRANTS_DIR"):
        Grants(tmp_path / "missing", "scribe-web")
