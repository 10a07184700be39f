"""The output file of a sweep: resume from its checkpoint, extend its results, and save them."""

import json
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import numpy as np
from numpy import ndarray

from jaxmdp.filesystem import write_atomically
from jaxmdp.runtime.cell import Cell
from jaxmdp.runtime.driver import Driver
from jaxmdp.runtime.scheduler import wait_until
from jaxmdp.storage.checkpoint import Checkpoint, list_files, read_manifest
from jaxmdp.storage.generators import (
    GENERATOR_KEY,
    LEGACY_CODE,
    decode_generators,
    encode_generators,
)
from jaxmdp.storage.growth import grow_manifest
from jaxmdp.storage.manifest import Manifest
from jaxmdp.storage.results import compute_data_checksum, load_results, write_results
from jaxmdp.storage.snapshot import Arrays
from jaxmdp.storage.user_data import Coordinates, extract_user_data, map_dimensions, merge_user_data

if TYPE_CHECKING:
    from xarray import Dataset


class Output:
    """The results and the checkpoint at `path`, checked against the requested experiment.

    Attributes:
        manifest: That of the request, with the tile widths of the stored cells.

    Raises:
        ValueError: They belong to a different experiment, or are damaged.
    """

    def __init__(
        self,
        path: Path,
        requested: Manifest,
        seeds: ndarray,
        coordinates: Coordinates,
        is_tile_set: bool,
    ) -> None:
        self.manifest, self._first_rows = requested, [0] * len(requested.tiles)
        self._path, self._seeds, self._is_tile_set = path, seeds, is_tile_set
        self._coordinates = coordinates
        self._stored_cells: dict[int, Dataset] = {}  # by the index of the requested cell
        self._user_data: Dataset | None = None
        self._indexers: dict[Hashable, ndarray] = {}
        # The checkpoint is read first, since another process removes it after saving the results.
        directory = path.resolve().with_name(f"{path.resolve().name}.checkpoint")
        checkpoint_files, checkpoint_manifest = list_files(directory), read_manifest(directory)
        self._initial_version = _get_file_version(path)
        if self._initial_version:
            self._load_stored_results()
        settings = requested.settings
        if checkpoint_manifest:
            self._adopt_tile_widths(checkpoint_manifest, directory)
            settings = checkpoint_manifest.settings  # the checksums cover that release's spelling
        self._checkpoint = Checkpoint(
            directory, self.manifest._replace(settings=settings), checkpoint_files
        )

    @property
    def is_complete(self) -> bool:
        return min(self._first_rows) == len(self._seeds)

    def collect_results(self, driver: Driver) -> list[Arrays]:
        """Return each cell's stored results, completed with the remaining seeds."""
        results = self._take_stored_results(driver.cells)
        if self.is_complete:
            return results
        self._checkpoint.verify_files()
        self._checkpoint.write_manifest()
        try:
            return driver.collect_results(results, self._first_rows, self._checkpoint)
        except BaseException:
            if self._checkpoint.is_empty():  # it would block a corrected experiment
                self._checkpoint.remove_directory()
            raise

    def run_worker(self, driver: Driver) -> "Dataset":
        """Run this process's tiles, and return the results once process 0 has saved them."""
        self._stored_cells.clear()
        driver.run_worker(self._first_rows, self._checkpoint)
        wait_until(lambda: _get_file_version(self._path) != self._initial_version)
        return load_results(self._path)

    def save_results(self, runs: "Dataset") -> "Dataset":
        """Add the user's data from the stored results, and save the whole unless it is stored."""
        runs, user_data = finalize_results(runs, self.manifest), self._user_data
        if user_data is not None:
            runs = merge_user_data(runs, user_data, self._indexers)
        if user_data is not None and self.is_complete:
            if jax.process_index() == 0:
                self._checkpoint.remove_directory()
            return runs.assign_attrs(
                {name: user_data.attrs[name] for name in ("versions", "device")}
            )
        if _get_file_version(self._path) != self._initial_version:
            raise ValueError(
                f"{self._path} was written during the run: move it, and run this again"
            )
        with write_atomically(self._path, self._checkpoint.directory) as temporary_path:
            write_results(runs, temporary_path)
        self._checkpoint.remove_directory()
        return runs

    def _load_stored_results(self) -> None:
        runs = load_results(self._path)
        try:
            manifest = Manifest.from_json(runs.attrs["experiment"])
        except (ValueError, KeyError, TypeError) as error:
            raise _make_mismatch_error(self._path, "it has no valid manifest") from error
        with _report_mismatch(self._path):
            growth = grow_manifest(manifest, self.manifest)
        self._adopt_tile_widths(growth.manifest, self._path)
        signature = json.loads(runs.attrs["experiment"])
        names = [name for name in signature.get("variables", ()) if name in runs]
        if GENERATOR_KEY not in runs:
            raise _make_mismatch_error(self._path, f"it lacks the coordinate {GENERATOR_KEY!r}")
        names.append(GENERATOR_KEY)
        run_data = encode_generators(runs[names])
        has_seeds = np.array_equal(runs.get("seed", ()), self._seeds[: manifest.seeds])
        if not has_seeds or signature.get("checksum") != _compute_checksum(run_data):
            reason = "its data were selected, edited or damaged after the run"
            raise _make_mismatch_error(self._path, reason)

        per_seed = runs["samples" if "samples" in names else "status"]  # dimensions: sweep, seed
        shape = {name: size for name, size in per_seed.sizes.items() if name != "seed"}
        coordinates = {name: runs[name].values for name in shape}
        self._indexers = map_dimensions(coordinates, self._coordinates, growth)
        with _report_mismatch(self._path):
            self._user_data = extract_user_data(
                runs, names, coordinates, self._coordinates, self._indexers
            )
        positions = list(np.ndindex(*shape.values()))
        for index, source in enumerate(growth.sources):
            if source is not None:
                position = dict(zip(shape, positions[source], strict=True))
                self._stored_cells[index] = run_data.isel(position)
                self._first_rows[index] = manifest.seeds

    def _take_stored_results(self, cells: Sequence[Cell]) -> list[Arrays]:
        """Copy the stored variables to each cell's results, and free them."""
        results: list[Arrays] = [{} for _ in cells]
        while self._stored_cells:
            index, stored = self._stored_cells.popitem()
            cell, rows = cells[index], np.arange(self._first_rows[index])
            cell.merge_results(results[index], rows, cell.extract_results(stored))
        return results

    def _adopt_tile_widths(self, stored: Manifest, path: Path) -> None:
        """Take the widths of `stored`. They must equal those of the user and of stored cells."""
        widths = zip(self.manifest.tiles, stored.tiles, self._first_rows, strict=False)
        required = [own if self._is_tile_set or row else other for own, other, row in widths]
        if mismatch := stored.find_mismatch(self.manifest.settings, self._seeds, required):
            raise _make_mismatch_error(path, mismatch)
        self.manifest = self.manifest._replace(tiles=stored.tiles)


def finalize_results(runs: "Dataset", manifest: Manifest) -> "Dataset":
    """Decode the generators, and add the manifest with which a later call extends `runs`."""
    checksum, runs = _compute_checksum(runs), decode_generators(runs)
    variables = sorted(map(str, runs.data_vars))
    return runs.assign_attrs(experiment=manifest.to_json(variables=variables, checksum=checksum))


def _compute_checksum(runs: "Dataset") -> str:
    """Omit the generator codes if all are legacy, so that a migrated file keeps its checksum."""
    is_legacy = (runs[GENERATOR_KEY].values == LEGACY_CODE).all()
    return compute_data_checksum(runs.drop_vars(GENERATOR_KEY) if is_legacy else runs)


def _get_file_version(path: Path) -> tuple[int, int] | None:
    """Return a value that changes when the file is replaced, or None if it is absent or empty."""
    with suppress(FileNotFoundError):
        status = path.stat()
        return (status.st_ino, status.st_mtime_ns) if status.st_size else None


@contextmanager
def _report_mismatch(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise _make_mismatch_error(path, str(error)) from None


def _make_mismatch_error(path: Path, reason: str) -> ValueError:
    return ValueError(
        f"cannot resume from {path}: {reason}. The file was not modified; choose another output"
        " file, or delete this one"
    )
