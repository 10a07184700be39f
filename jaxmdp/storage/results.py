"""Save and load results: xarray datasets with provenance attributes, in netCDF-4 files."""

import io
import json
import warnings
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import psutil

from jaxmdp.filesystem import lock_output, write_atomically
from jaxmdp.storage.fingerprint import compute_checksum
from jaxmdp.storage.generators import GENERATOR_KEY
from jaxmdp.storage.integrity import append_checksum, is_checksum_valid
from jaxmdp.storage.migration import migrate_format_1, migrate_format_2
from jaxmdp.version import __version__

if TYPE_CHECKING:
    from xarray import Dataset

FORMAT_VERSION = 3
_VERSION_KEY = "jaxmdp_format"


def make_provenance(kind: str, settings: dict[str, Any], device: Any) -> dict[str, str | int]:
    """Return the attributes of a result. netCDF has no nested attributes, so dicts become JSON."""
    versions = {"jaxmdp": __version__} | {
        name: import_module(name).__version__ for name in ("jax", "jaxlib", "numpy")
    }
    return {
        _VERSION_KEY: FORMAT_VERSION,
        "kind": kind,
        "settings": json.dumps(settings),
        "versions": json.dumps(versions),
        "device": device.device_kind,
    }


def save_results(runs: "Dataset", path: str | PathLike[str]) -> None:
    """Write results to a netCDF-4 file, atomically: a failed write leaves an existing file intact.

    Args:
        runs: A dataset from `simulate` or `identify`, or a selection of one.
        path: The file to create or replace.

    Raises:
        ValueError: `runs` lacks the `jaxmdp_format` attribute.
        BlockingIOError: Another run is writing to `path`.
        OSError: The file cannot be written.
    """
    if _VERSION_KEY not in runs.attrs:
        raise ValueError(f"runs is not a jaxmdp result: it has no attribute {_VERSION_KEY!r}")
    with lock_output(path), write_atomically(path) as temporary_path:
        write_results(runs, temporary_path)


def write_results(runs: "Dataset", path: Path) -> None:
    """Write `runs` in place, with checksums: without them HDF5 does not detect damaged data."""
    numeric_names = [
        name
        for name, variable in runs.variables.items()
        if variable.size > 1 and variable.dtype.kind in "biuf"
    ]
    encoding: dict[Any, dict] = {name: {"fletcher32": True} for name in numeric_names}
    if GENERATOR_KEY in runs.coords and runs[GENERATOR_KEY].dtype == object:
        encoding[GENERATOR_KEY] = {"dtype": "S1"}  # a third of the size of variable-length strings
    with _DeferredErrorFile(path, "w+") as file:
        try:
            runs.to_netcdf(file, engine="h5netcdf", encoding=encoding)  # pyright: ignore
        finally:
            if file.error:
                raise file.error
    append_checksum(path)


class _DeferredErrorFile(io.FileIO):
    """Stores write errors in `error`, since HDF5 crashes the process if a write raises."""

    error: OSError | None = None

    def write(self, data: Buffer) -> int:
        remaining = buffer = memoryview(data).cast("B")
        with self._defer_errors():
            while remaining and not self.error:
                remaining = remaining[super().write(remaining) :]
        return len(buffer)

    def truncate(self, size: int | None = None) -> int:
        with self._defer_errors():
            return super().truncate(size)
        return 0

    @contextmanager
    def _defer_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = error


def load_results(path: str | PathLike[str]) -> "Dataset":
    """Read a result file into memory, and close it.

    Files in an earlier format are migrated. A format 1 file whose data differs from its run's
    checksum loads with a warning.

    Args:
        path: A file written by `save_results`, or by `simulate` or `identify` with `out=`.

    Returns:
        The stored dataset.

    Raises:
        ValueError: The file is damaged, is not a jaxmdp result or has an unknown format version.
        MemoryError: Its variables exceed the machine's memory.
        OSError: The file cannot be opened.
    """
    import xarray as xr

    with Path(path).expanduser().open("rb") as file:
        if not is_checksum_valid(file):
            raise ValueError(f"{path} is damaged: its content does not match its checksum")
        try:
            _check_declared_size(path, file)
            file.seek(0)
            runs = xr.load_dataset(file, engine="h5netcdf")
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise ValueError(f"{path} is damaged, or is not a netCDF-4 file") from error
    stored_version = runs.attrs.get(_VERSION_KEY)
    if stored_version is None:
        raise ValueError(f"{path} does not hold jaxmdp results")
    if stored_version not in range(1, FORMAT_VERSION + 1):
        raise make_version_error(path, stored_version, FORMAT_VERSION)
    if stored_version == 1:
        stored_checksum = json.loads(runs.attrs.get("experiment", "{}")).get("checksum")
        if stored_checksum not in (None, compute_data_checksum(runs)):
            # Format 1 has no checksum of the file, so an intended edit looks the same as damage.
            warnings.warn(f"{path} was selected, edited or damaged after its run", stacklevel=2)
        runs = migrate_format_1(runs)
    if stored_version <= 2:
        runs = migrate_format_2(runs).assign_attrs({_VERSION_KEY: FORMAT_VERSION})
    return runs.drop_encoding()


def compute_data_checksum(runs: "Dataset") -> str:
    return compute_checksum({name: variable.values for name, variable in runs.data_vars.items()})


def _check_declared_size(path: str | PathLike[str], file: BinaryIO) -> None:
    """Check before loading, since a small file can declare variables of any size."""
    import h5py

    with h5py.File(file) as group:
        byte_count = sum(getattr(variable, "nbytes", 0) for variable in group.values())
    if byte_count > psutil.virtual_memory().total:
        raise MemoryError(
            f"the variables of {path} take {byte_count / 1e9:,.1f} GB, more than this machine's"
            " memory: read a selection with xarray.open_dataset"
        )


def make_version_error(
    path: str | PathLike[str], stored_version: object, supported_version: int
) -> ValueError:
    """Return the error for a file whose format version is not supported."""
    return ValueError(
        f"{path} has format version {stored_version}, and this jaxmdp reads version"
        f" {supported_version}: upgrade jaxmdp"
    )
