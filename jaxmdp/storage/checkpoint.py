"""A checkpoint: a directory with the manifest and one file per tile. See docs/formats.md."""

import json
import os
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from jaxmdp.filesystem import TEMPORARY_PREFIX, write_atomically
from jaxmdp.storage.fingerprint import compute_checksum, compute_fingerprint
from jaxmdp.storage.generators import GENERATOR_KEY, LEGACY_CODE, make_generator_codes
from jaxmdp.storage.manifest import Manifest
from jaxmdp.storage.results import make_version_error
from jaxmdp.storage.snapshot import Arrays

FORMAT_VERSION = 2
_MANIFEST_NAME, _RESULTS_SUFFIX, _SNAPSHOT_SUFFIX = "experiment.json", ".npz", ".playing.npz"
_CHECKSUM_KEY, _SOURCE_DIGEST_KEY = "seal", "engine"


def read_manifest(directory: Path) -> Manifest | None:
    """Return the manifest of the checkpoint in `directory`, or None if there is no checkpoint.

    Raises:
        ValueError: The manifest is missing, damaged, or of a later format version.
    """
    path, names = directory / _MANIFEST_NAME, list_files(directory)
    if not names:
        return None
    if _MANIFEST_NAME not in names:
        raise ValueError(f"{directory} is damaged, or is no checkpoint: it has no {_MANIFEST_NAME}")
    try:
        text = path.read_bytes()
        version = json.loads(text)["jaxmdp_checkpoint"]
        if version in range(1, FORMAT_VERSION + 1):
            return Manifest.from_json(text)
    except FileNotFoundError:  # another process has just removed the checkpoint
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: delete its directory to start again") from error
    raise make_version_error(path, version, FORMAT_VERSION)


class Checkpoint:
    """The saved tiles of one experiment. Each file is written atomically, by its tile's thread."""

    def __init__(self, directory: Path, manifest: Manifest, initial_files: set[str]) -> None:
        self.directory, self.manifest, self._initial_files = directory, manifest, initial_files
        self._source_digest = _compute_source_digest()

    def write_manifest(self) -> None:
        self.directory.mkdir(exist_ok=True)
        with write_atomically(self.directory / _MANIFEST_NAME) as temporary_path:
            temporary_path.write_text(self.manifest.to_json(jaxmdp_checkpoint=FORMAT_VERSION))

    def verify_files(self) -> None:
        """Raise ValueError for a damaged file before any tile runs."""
        for name in sorted(self._initial_files):
            if name.endswith(_RESULTS_SUFFIX):
                with suppress(FileNotFoundError):  # another process has just completed that tile
                    self._read_file(name)

    def was_complete_at_open(self, tile_name: str) -> bool:
        return tile_name + _RESULTS_SUFFIX in self._initial_files

    def is_complete(self, tile_name: str) -> bool:
        return (self.directory / (tile_name + _RESULTS_SUFFIX)).exists()

    def is_empty(self) -> bool:
        return not any(self.directory.glob(f"*{_RESULTS_SUFFIX}"))

    def load_results(self, tile_name: str) -> Arrays:
        """Return a finished tile. One of format version 1 has no generator codes of its own."""
        _, first_row, end_row = map(int, tile_name.split("-"))
        legacy_codes = make_generator_codes(end_row - first_row, LEGACY_CODE)
        return {GENERATOR_KEY: legacy_codes} | self._read_file(tile_name + _RESULTS_SUFFIX)

    def save_results(self, tile_name: str, results: Arrays) -> None:
        self._write_file(tile_name + _RESULTS_SUFFIX, results)
        (self.directory / (tile_name + _SNAPSHOT_SUFFIX)).unlink(missing_ok=True)

    def load_snapshot(self, tile_name: str) -> Arrays:
        """Return the tile's snapshot. It is empty if none exists or other source code wrote it."""
        name = tile_name + _SNAPSHOT_SUFFIX
        snapshot = self._read_file(name) if name in self._initial_files else {}
        is_current = str(snapshot.pop(_SOURCE_DIGEST_KEY, None)) == self._source_digest
        return snapshot if is_current else {}

    def save_snapshot(self, tile_name: str, snapshot: Arrays) -> None:
        digest = {_SOURCE_DIGEST_KEY: np.array(self._source_digest)}
        self._write_file(tile_name + _SNAPSHOT_SUFFIX, snapshot | digest)

    def remove_directory(self) -> None:
        """Rename the directory before deleting it, so that no process sees a partial checkpoint."""
        with (
            TemporaryDirectory(
                prefix=TEMPORARY_PREFIX, dir=self.directory.parent, ignore_cleanup_errors=True
            ) as temporary_directory,
            suppress(FileNotFoundError),
        ):
            self.directory.rename(Path(temporary_directory, "checkpoint"))

    def _compute_checksum(self, name: str, arrays: Arrays) -> str:
        """The checksum covers the experiment and the file name as well as the arrays."""
        owner = json.dumps([self.manifest.settings, self.manifest.tiles, name], sort_keys=True)
        return compute_checksum(arrays | {"owner": np.frombuffer(owner.encode(), np.uint8)})

    def _write_file(self, name: str, arrays: Arrays) -> None:
        content: dict[str, Any] = arrays | {_CHECKSUM_KEY: self._compute_checksum(name, arrays)}
        with write_atomically(self.directory / name) as temporary_path:
            np.savez(temporary_path, **content)

    def _read_file(self, name: str) -> Arrays:
        path = self.directory / name
        # A flipped bit can raise almost any kind of error in the zip and .npy readers.
        with path.open("rb") as file, suppress(Exception):
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            if str(arrays.pop(_CHECKSUM_KEY)) == self._compute_checksum(name, arrays):
                return arrays
        raise ValueError(
            f"{path} is damaged, or belongs to a different experiment: delete it to run its tile"
            " again"
        )


def list_files(directory: Path) -> set[str]:
    try:
        return {name for name in os.listdir(directory) if not name.startswith(".")}
    except FileNotFoundError:
        return set()


def _compute_source_digest() -> str:
    """A digest of the package's source, on which the meaning of a snapshot depends."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return compute_fingerprint([path.read_bytes() for path in paths])
