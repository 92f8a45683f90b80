"""Names what went wrong with a request, without quoting anything that the other side sent."""

import errno
import socket
import ssl

import aiohttp

from scribe_handlers.storage.errors import StorageError

UNTRUSTED = "tls_verification_failed"
_HANDSHAKE = "tls_failed"


def failure_code(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return UNTRUSTED
    if isinstance(error, aiohttp.ClientSSLError | ssl.SSLError):
        return _HANDSHAKE
    if isinstance(error, TimeoutError):
        return "ETIMEDOUT"
    if isinstance(error, aiohttp.ClientConnectorDNSError | socket.gaierror):
        return "ENOTFOUND"
    number = getattr(error, "errno", None) or 0
    return errno.errorcode.get(number, "ECONNRESET")


def network_failure(error: Exception, server: str, settings: str) -> StorageError:
    code = failure_code(error)
    if code == UNTRUSTED:
        message = f"The {server}'s certificate is not trusted for its name: check {settings}"
    elif code == _HANDSHAKE:
        message = f"The TLS handshake with the {server} failed"
    else:
        message = f"The {server} could not be reached ({code})"
    return StorageError(message, code=code)
