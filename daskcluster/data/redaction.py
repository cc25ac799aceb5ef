"""Finding the credentials in URLs and storage options, and removing them from text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

#: A password may contain "/", "?" or "@", so the user information ends at the last "@".
_USER_INFO = re.compile(r"(?<=://)(?:[^/:@]*:.*|[^/]*)@")
_HTTP_QUERY = re.compile(r"\?.*")
#: Outside HTTP, "?" is also a glob wildcard. A query has a "=" or follows a file suffix.
_OTHER_QUERY = re.compile(r"\?[^/]*=.*|(?<=\w)\?[^./*]{4,}$")
_URL = re.compile(r"\w+://[^\s'\"]+")
_SECRET_KEY = re.compile(
    r"secret|token|passw|credential|auth|cookie|connection_string|key$", re.IGNORECASE
)
#: Values of gcsfs's `token` option that name a login method.
_LOGIN_METHODS = ("anon", "browser", "cache", "cloud", "google_default")
#: Shorter fragments would match unrelated words in a message.
_MIN_FRAGMENT_LENGTH = 4


def redact_url(url: str) -> str:
    """Return `url` without the user information and query of each part of its chain."""
    return "::".join(_split_secrets(part)[0] for part in url.split("::"))


def redact_message(message: str, url: str = "", storage_options: Mapping[str, Any] = {}) -> str:
    """Return `message` without the secrets of `url`, of `storage_options` or of any URL in it."""
    if url:
        message = message.replace(url, redact_url(url))
    message = _URL.sub(lambda match: redact_url(match[0]), message)
    fragments = {value for _, value in _flatten(storage_options) if isinstance(value, str)}
    for secret in _find_url_secrets(url):
        # Libraries quote parts of a URL, such as a password that they parsed as a port.
        for fragment in (secret, *re.split(r"[/:@?&=#]", secret)):
            fragments |= {fragment, quote(fragment), unquote(fragment)}
    for fragment in sorted(fragments, key=len, reverse=True):
        if len(fragment) >= _MIN_FRAGMENT_LENGTH:
            message = message.replace(fragment, "***")
    return message


def has_secrets(url: str, storage_options: Mapping[str, Any]) -> bool:
    """Return whether `url` has a password or a query, or `storage_options` has a credential."""
    if any(":" in secret or secret.startswith("?") for secret in _find_url_secrets(url)):
        return True
    return any(
        _SECRET_KEY.search(key) and value and value is not True and value not in _LOGIN_METHODS
        for key, value in _flatten(storage_options)
    )


def _find_url_secrets(url: str) -> list[str]:
    return [secret for part in url.split("::") for secret in _split_secrets(part)[1]]


def _split_secrets(url: str) -> tuple[str, list[str]]:
    """Return an unchained `url` without its secrets, and those secrets."""
    if "://" not in url:
        return url, []
    query = _HTTP_QUERY if url.startswith("http") else _OTHER_QUERY
    without_user = _USER_INFO.sub("", url)
    secrets = _USER_INFO.findall(url) + query.findall(without_user)
    return query.sub("", without_user), secrets


def _flatten(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf of nested `options`."""
    for key, value in options.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
