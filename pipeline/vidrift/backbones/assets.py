"""Files that a recipe needs besides published weights. Caches and runs each store a copy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from vidrift.backbones.weights import read_metadata, read_weights, write_weights
from vidrift.files import read_json, write_json
from vidrift.schema import check_list, check_type, locate_errors

WEIGHTS_FILE, INT8_FILE, METADATA_FILE = "weights.safetensors", "int8.json", "notes.json"
REMEDY = "Restore it from a backup, or extract into a new `cache`."

# For each convolution in order: the minimum and maximum of its input, then of its output.
ActivationRanges = list[list[float]]


@dataclass(frozen=True)
class BackboneAssets:
    directory: Path
    weights_file: Path | None = None

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        path = directory / WEIGHTS_FILE
        return cls(directory, path if path.exists() else None)

    def read_int8_ranges(self) -> ActivationRanges | None:
        """Read the int8 calibration, if one is stored."""
        if not (path := self.directory / INT8_FILE).exists():
            return None
        stored = read_json(path, REMEDY)
        with locate_errors(path, REMEDY):
            ranges = check_type("The document", stored, list)
            return [list(check_list("a range", bounds, float, 4)) for bounds in ranges]

    def store(self, directory: Path, int8_ranges: ActivationRanges | None) -> None:
        """Write the files that `directory` does not have yet."""
        if int8_ranges and not (directory / INT8_FILE).exists():
            write_json(directory / INT8_FILE, int8_ranges, indent=None)
        if self.weights_file and not (directory / WEIGHTS_FILE).exists():
            metadata = read_metadata(self.weights_file)
            write_json(directory / METADATA_FILE, metadata, indent=None)
            write_weights(directory / WEIGHTS_FILE, read_weights(self.weights_file), metadata)
