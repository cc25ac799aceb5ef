"""Refusing to send credentials to a cluster over an unencrypted network connection."""

import ipaddress
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

import dask

from .location import Location

ALLOW_PLAINTEXT_SETTING = "daskcluster.allow-plaintext-secrets"
_PRIVATE_PROTOCOLS = ("tls", "wss", "inproc")


def check_secret_transport(client: Any, locations: Iterable[Location]) -> None:
    """Raise ValueError if tasks would carry a secret of `locations` through `client` in clear."""
    location = next((location for location in locations if location.has_secrets), None)
    if location is None or dask.config.get(ALLOW_PLAINTEXT_SETTING, False):
        return
    # A scheduler behind an SSH tunnel has a loopback address, but its workers do not.
    addresses = [client.scheduler.address, *client.nthreads()]
    if address := next(filter(_is_exposed, addresses), None):
        raise ValueError(
            f"The credentials for {location} would be sent unencrypted to {address}. Use TLS, or "
            "give the workers their own credentials and omit them from the URL and "
            "storage_options. On a trusted network, set the Dask setting "
            f'"{ALLOW_PLAINTEXT_SETTING}" to true.'
        )


def _is_exposed(address: str) -> bool:
    parts = urlsplit(address if "://" in address else f"tcp://{address}")
    if parts.scheme in _PRIVATE_PROTOCOLS or parts.hostname == "localhost":
        return False
    try:
        return not ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:  # a host name
        return True
