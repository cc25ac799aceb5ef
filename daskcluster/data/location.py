"""A file or directory, on a local disk or in an object store."""

import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from ..extras import require
from .redaction import has_secrets, redact_message, redact_url

PathLike = str | os.PathLike[str]

#: Keys of an fsspec `info` whose value changes when the file is written, most reliable first.
_REVISION_KEYS = ("ETag", "generation", "mtime", "last_modified")


class Explained(Exception):
    """An error that already names its cause."""


class Unreadable(Explained, OSError):
    """The storage or a decoder failed. Trying again may help."""


class BadData(Explained, ValueError):
    """What was read cannot be used as it is."""


class SourceChangedError(BadData):
    """A source returned other rows than it did earlier."""


class FileVersion(NamedTuple):
    size: int | None
    #: An ETag or a modification time.
    revision: str
    #: For a local file, the host that observed it.
    host: str = ""

    def matches(self, other: "FileVersion") -> bool:
        """Hosts may hold their own copies at one path, which differ in modification time."""
        return self == other or (self.host != other.host and self.size == other.size)


@dataclass(frozen=True, repr=False)
class Location:
    #: An absolute path with symbolic links resolved, or a URL.
    url: str
    storage_options: Mapping[str, Any] = field(default_factory=dict)
    #: The name of the symbolic link that resolved to `url`, if it has a suffix.
    link_name: str = field(default="", compare=False)
    #: If set, `errors` raises SourceChangedError when the file has another version.
    version: FileVersion | None = field(default=None, compare=False)

    @classmethod
    def of(cls, given: PathLike, storage_options: Mapping[str, Any] | None = None) -> "Location":
        text = os.fspath(given).removeprefix("file://").removeprefix("local://")
        if "://" not in text:
            path = Path(text).expanduser()
            return cls(str(path.resolve()), link_name=path.name if path.suffix else "")
        if text.startswith("s3"):
            require("s3", "s3fs")
        *outer_parts, last_part = text.split("::")
        if outer_parts and "://" not in last_part:  # workers have other working directories
            text = "::".join([*outer_parts, cls.of(last_part).url])
        return cls(text.rstrip("/"), dict(storage_options or {}))

    @property
    def local(self) -> Path | None:
        return None if "://" in self.url else Path(self.url)

    @property
    def is_http(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    @property
    def has_secrets(self) -> bool:
        return not self.local and has_secrets(self.url, self.storage_options)

    @property
    def name(self) -> str:
        """The last path component, as the user spelled it."""
        return self.link_name or PurePosixPath(redact_url(self._split_chain()[1])).name

    @property
    def suffixes(self) -> list[str]:
        return [suffix.lower() for suffix in PurePosixPath(self.name).suffixes]

    @property
    def container(self) -> "Location":
        """The archive of a chained URL such as zip://a.csv::b.zip, else this location."""
        if self.local or "::" not in self.url:
            return self
        return Location.of(self.url.rpartition("::")[2], self.storage_options)

    @property
    def fs(self) -> Any:
        return self._resolve()[0]

    @property
    def path(self) -> str:
        """As the file system names it."""
        return self.url if self.local else self._resolve()[1]

    def __truediv__(self, name: str) -> "Location":
        prefix, url, suffix = self._split_chain()
        return Location(f"{prefix}{url}/{name}{suffix}", self.storage_options)

    def __repr__(self) -> str:
        return self.url if self.local else redact_url(self.url)

    def with_path(self, path: str) -> "Location":
        """Return the location of `path` on the same file system."""
        if self.local:
            return Location(path)
        prefix, url, suffix = self._split_chain()
        own_path = self.path
        if "://" in path:
            return Location(f"{prefix}{path}{suffix}", self.storage_options)
        root = url.removesuffix(own_path) if url.endswith(own_path) else url.split("//")[0] + "//"
        return Location(f"{prefix}{root}{path}{suffix}", self.storage_options)

    def exists(self) -> bool:
        with self.errors("reach"):
            return self.local.exists() if self.local else self.fs.exists(self.path)

    def is_folder(self) -> bool:
        with self.errors("reach"):
            if self.local:
                return self.local.is_dir()
            return not self.is_http and self.fs.isdir(self.path)

    def open(self) -> IO[bytes]:
        if self.local:
            return open(self.url, "rb")
        filesystem, path = self._resolve()
        stream = filesystem.open(path, "rb")
        stream.owning_filesystem = filesystem  # that of an archive closes it when collected
        return stream

    def size(self) -> int:
        return self.fs.size(self.path)

    def stamps(self) -> list[tuple[int, str]]:
        """The size of the file or of each under the folder, and what changes when it is written."""
        with self.errors("list"):
            infos = self.fs.find(self.path, detail=True) if self.exists() else {}
        return [(info["size"], _get_revision(info)) for _, info in sorted(infos.items())]

    def pin_version(self, info: Mapping[str, Any] | None = None) -> "Location":
        """Return this file with its current version, taken from an fsspec `info` if given."""
        with self.errors("read"):
            return replace(self, version=self._fetch_version(info))

    def check_version(self) -> None:
        """Raise SourceChangedError if the file no longer has its pinned version."""
        if self.version is None:
            return
        with replace(self, version=None).errors("read"):
            current_version = self._fetch_version()
        if not self.version.matches(current_version):
            raise SourceChangedError(
                f"{self} has changed since it was opened. Keep it unchanged until all lazy results "
                "are computed, or read it and fit again."
            )

    @contextmanager
    def errors(self, verb: str) -> Iterator[None]:
        """Convert file system and decoder errors to an OSError that names this location.

        A pinned version is checked on exit, which detects a change before or during the body.
        """
        try:
            yield
        except (MemoryError, ImportError, SourceChangedError):
            raise
        except Exception as error:  # every library has errors of its own
            self.check_version()
            if isinstance(error, Explained):
                raise
            reason = str(error) or type(error).__name__
            reason = redact_message(reason, self.url, self.storage_options)
            # A chained exception could show a secret.
            cause = error if self.local else None
            raise Unreadable(f"Cannot {verb} {self}: {reason}") from cause
        self.check_version()

    def _fetch_version(self, info: Mapping[str, Any] | None = None) -> FileVersion:
        if self.local:
            status = self.local.stat()
            return FileVersion(status.st_size, str(status.st_mtime_ns), platform.node())
        if self.container != self:
            return self.container._fetch_version()
        info = info or self.fs.info(self.path)
        # The servers behind one HTTP host may each compute their own ETag.
        return FileVersion(info["size"], "" if self.is_http else _get_revision(info))

    def _split_chain(self) -> tuple[str, str, str]:
        """Return the part of a chained URL that holds the path, and the text around it."""
        parts = [self.url] if self.local else self.url.split("::")
        index = next((index for index, part in enumerate(parts) if "://" in part), 0)
        prefix = "".join(f"{part}::" for part in parts[:index])
        suffix = "".join(f"::{part}" for part in parts[index + 1 :])
        return prefix, parts[index], suffix

    def _resolve(self) -> tuple[Any, str]:
        import fsspec

        if self.local:
            return fsspec.filesystem("file"), self.url
        options = dict(self.storage_options)
        # Other processes write here too. SFTP caches no listings and rejects the option.
        if not self.url.startswith(("sftp://", "ssh://")):
            options.setdefault("use_listings_cache", False)
        with replace(self, version=None).errors("reach"):
            return fsspec.url_to_fs(self.url, **options)


def _get_revision(info: Mapping[str, Any]) -> str:
    return str(next(filter(None, map(info.get, _REVISION_KEYS)), ""))
