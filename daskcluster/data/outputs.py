"""Atomic writes: a failure never costs an input or an earlier output."""

import errno
import os
import shutil
import stat
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from .inputs import InputFiles
from .location import Location

#: The files that workers add to a directory of Parquet labels.
PART_PATTERN = "part-*.parquet"
#: Created exclusively in an object store, so that only one writer fills a directory.
_LOCK_NAME = "_WRITING"
_PRIVATE_BITS = stat.S_IRWXU


@dataclass(frozen=True)
class Output:
    """A location that is safe and possible to write to. The constructor checks that."""

    place: Location
    inputs: InputFiles
    overwrite: bool
    #: Tests whether an existing file or directory is an earlier output of this kind.
    is_earlier_output: Callable[[Location], bool] = lambda _: False
    #: For a directory: the file that marks it complete.
    marker: str | None = None
    #: Whether it holds input rows, so that only its owner may read a new one.
    is_private: bool = False

    def __post_init__(self) -> None:
        if overlap := self.inputs.find_overlap(self.place):
            raise ValueError(f"The output {self.place} overlaps {overlap}. Choose another path.")
        self._check_destination()

    @contextmanager
    def file(self) -> Iterator[Path]:
        """Yield a local path to write, which is moved or uploaded to the destination on exit."""
        with _stage(self.place.local) as staging:
            yield staging.output_path
            self._check_destination()
            if self.place.local:
                self._set_permissions(staging.output_path, self.place.local)
                self._publish_file(staging.output_path, self.place.local)
            else:
                self._upload(staging.output_path, self.place, exclusive=not self.overwrite)

    @contextmanager
    def folder(self, write_metadata: Callable[[Path], None]) -> Iterator[Location]:
        """Yield a directory for workers to fill, with `write_metadata`'s files but the marker."""
        assert self.marker
        destination = self.place.local
        with _stage(destination) as staging:
            directory = staging.output_path
            directory.mkdir()
            write_metadata(directory)
            (directory / self.marker).rename(staging.marker_path)
            if destination is None:
                with self._fill_remote_directory(directory):
                    yield self.place
                    self._upload(staging.marker_path, self.place / self.marker)
                return
            self._set_permissions(directory, destination)
            # Workers may write as another user.
            staging.path.chmod(destination.parent.stat().st_mode)
            yield Location(str(directory))
            shutil.copy(staging.marker_path, directory / self.marker)
            self._check_destination()
            self._publish_directory(staging, destination)

    def _check_destination(self) -> None:
        location, path = self.place, self.place.local
        if path and not path.parent.is_dir():
            raise FileNotFoundError(f"The folder {path.parent} does not exist. Create it first.")
        if path and not os.access(path.parent, os.W_OK):
            raise PermissionError(f"The folder {path.parent} is not writable. Choose another path.")
        if not location.exists():
            return
        if not path and (self.marker or location.is_folder()):
            raise FileExistsError(
                f"{location} exists, and a folder in an object store cannot be replaced safely. "
                "Remove it, or choose another path."
            )
        if path and self.marker and path.is_dir() and not any(path.iterdir()):
            return
        if path and not (self.is_earlier_output(location) if self.marker else path.is_file()):
            raise FileExistsError(
                f"{location} exists and is not an earlier output of this kind, so it is never "
                "replaced. Choose another path."
            )
        if not self.overwrite:
            raise self._make_exists_error()
        if self.inputs.is_complete or self.is_earlier_output(location):
            return
        if location.size():  # an empty file, as from tempfile.mkstemp, is no input
            raise FileExistsError(
                f"{location} is not an earlier output of this kind, and the input is a collection "
                "that may read it. Choose another path, or remove the file if it is not an input."
            )

    def _make_exists_error(self) -> FileExistsError:
        return FileExistsError(f"{self.place} exists. Choose another path, or use overwrite=True.")

    def _set_permissions(self, staged_path: Path, destination: Path) -> None:
        """Give `staged_path` the mode and group of what it replaces, or the mode of a new file."""
        mode = stat.S_IMODE(staged_path.stat().st_mode)
        if destination.exists():
            status = destination.stat()
            mode = stat.S_IMODE(status.st_mode)
            if status.st_gid != staged_path.stat().st_gid:
                try:
                    shutil.chown(staged_path, group=status.st_gid)
                except PermissionError:  # the rights must not pass to another group
                    mode &= ~stat.S_IRWXG
        elif self.is_private:
            mode &= _PRIVATE_BITS
        with suppress(PermissionError):  # FAT and some network mounts have fixed modes
            staged_path.chmod(mode)

    def _publish_file(self, staged_path: Path, destination: Path) -> None:
        with staged_path.open("rb") as file:
            os.fsync(file.fileno())
        if self.overwrite:
            staged_path.replace(destination)
            return
        try:
            _move_exclusively(staged_path, destination)
        except FileExistsError:
            raise self._make_exists_error() from None

    def _publish_directory(self, staging: "_Staging", destination: Path) -> None:
        if self.overwrite and destination.exists():
            destination.rename(staging.backup_path)
        try:
            staging.output_path.rename(destination)  # replaces only an empty directory
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                raise self._make_exists_error() from None
            raise

    def _upload(self, file: Path, destination: Location, exclusive: bool = False) -> None:
        if exclusive:
            try:
                destination.fs.put_file(str(file), destination.path, mode="create")
                return
            except Exception:  # the file exists, or the store has no conditional writes
                pass
            if destination.exists():
                raise self._make_exists_error()
        with destination.errors("write"):
            destination.fs.put_file(str(file), destination.path)

    @contextmanager
    def _fill_remote_directory(self, metadata_directory: Path) -> Iterator[None]:
        """Lock the destination and upload the metadata. On failure, remove what was written."""
        self._check_destination()
        lock = self.place / _LOCK_NAME
        lock_file = metadata_directory.with_name(_LOCK_NAME)
        lock_file.touch()
        self._upload(lock_file, lock, exclusive=True)
        try:
            # Another writer may have finished, and unlocked, since the check above.
            if (self.place / str(self.marker)).exists():
                raise self._make_exists_error()
            own_names = {entry.name for entry in metadata_directory.iterdir()}
            try:
                for file in filter(Path.is_file, metadata_directory.rglob("*")):
                    self._upload(file, self.place / file.relative_to(metadata_directory).as_posix())
                yield
            except BaseException:
                with suppress(Exception):
                    _remove_remote_files(self.place, own_names)
                raise
        finally:
            with suppress(Exception):
                lock.fs.rm_file(lock.path)


@contextmanager
def writing_to(directory: Location) -> Iterator[None]:
    """Guard one task's writes to a directory from `Output.folder`."""
    if directory.local is None:
        yield
        return
    staging = _Staging(directory.local.parent)
    if not staging.marker_path.exists():
        raise OSError(
            f"A worker cannot reach {staging.path.parent}. Write labels to a folder that all "
            "workers share, or to a single file."
        )
    try:
        yield
    finally:
        # The job was canceled during the write, which may have recreated the directory.
        if not staging.marker_path.exists():
            shutil.rmtree(staging.path, ignore_errors=True)


class _Staging:
    """The paths in a temporary directory in which an output is assembled."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.output_path = path / "new"
        self.backup_path = path / "earlier"
        self.marker_path = path / "marker"


@contextmanager
def _stage(destination: Path | None) -> Iterator[_Staging]:
    """Yield a private staging directory beside `destination`, or in the temporary directory."""
    parent = destination.parent if destination else Path(tempfile.gettempdir())
    name = destination.name[:48] if destination else "daskcluster"
    staging = _Staging(parent / f".{name}.{uuid.uuid4().hex[:12]}.partial")
    # KeyboardInterrupt can arrive outside the try block, or during the cleanup.
    finalizer = weakref.finalize(staging, _remove_staging, staging.path, destination)
    try:
        staging.path.mkdir(_PRIVATE_BITS)
        yield staging
    finally:
        _remove_staging(staging.path, destination)
        finalizer.detach()


def _remove_staging(path: Path, destination: Path | None) -> None:
    staging = _Staging(path)
    if destination and staging.backup_path.exists() and not destination.exists():
        staging.backup_path.rename(destination)
    staging.marker_path.unlink(missing_ok=True)  # first, as the signal to running tasks
    shutil.rmtree(path, ignore_errors=True)


def _move_exclusively(source: Path, destination: Path) -> None:
    """Give `source` the name `destination`, or raise FileExistsError, atomically."""
    try:
        destination.hardlink_to(source)
    except FileExistsError:
        raise
    except OSError:  # the file system has no hard links
        destination.touch(exist_ok=False)
        source.replace(destination)


def _remove_remote_files(directory: Location, own_names: set[str]) -> None:
    """Remove the part files and the entries in `own_names`. `fs.rm` would expand globs."""
    filesystem, root = directory.fs, directory.path
    for path in filesystem.find(root):
        name = path.removeprefix(f"{root}/").split("/")[0]
        if name in own_names or fnmatchcase(name, PART_PATTERN):
            filesystem.rm_file(path)
