"""Which points of a set of track files belong to the animals, and which to the scene."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import mode
from typing import Self

import numpy as np

from vidrift.errors import VidriftError, format_list
from vidrift.pose.tracks import SCENE, PointKey, PoseTracks
from vidrift.recipe import IMPORTED, Recipe, Sampling
from vidrift.schema import get_field, get_list

WEIGHTS_PREFIX = "pose:"
FEATURE_VERSION = 1  # incremented whenever `compute_features` gives other values
MAX_STATIC_SPREAD = 0.05  # relative to the spread of the file's most mobile point


@dataclass(frozen=True)
class Skeleton:
    """The definition of pose features. A recipe stores it in place of a backbone's weights."""

    individual_count: int
    body_points: tuple[str, ...]  # of each individual
    static_points: tuple[str, ...]

    @classmethod
    def fit(cls, files: Iterable[PoseTracks]) -> Self:
        """A point is static if it hardly moves in most files, or is one of the scene's.

        Raises:
            VidriftError: If the files differ in their points or their number of individuals.
        """
        spreads, keys_by_path = defaultdict(list), {}
        for tracks in files:
            keys_by_path[tracks.path] = tracks.keys
            for name, spread in _measure_spreads(tracks):
                spreads[name].append(spread)
        keys = {key for file_keys in keys_by_path.values() for key in file_keys}
        static = {name for name, values in spreads.items() if np.median(values) < MAX_STATIC_SPREAD}
        if static == spreads.keys():  # nothing moves
            static = set()
        static |= {name for individual, name in keys if individual == SCENE}
        body = {name for _, name in keys} - static
        counts = [len(_list_individuals(file_keys)) for file_keys in keys_by_path.values()]
        skeleton = cls(mode(counts), tuple(sorted(body)), tuple(sorted(static)))
        if not body:
            raise VidriftError(f"{next(iter(keys_by_path))} has no point of an individual.")
        for path, file_keys in keys_by_path.items():
            skeleton.find_columns(path, file_keys)
        return skeleton

    def find_columns(self, path: str, keys: list[PointKey]) -> tuple[list[list[int]], list[int]]:
        """Return the indices in `keys` of each individual's body points, and of the static ones."""
        individuals = _list_individuals(keys)
        if len(individuals) != self.individual_count:
            raise VidriftError(
                f"{path} has {len(individuals)} individual(s), but the other tracks have "
                f"{self.individual_count}. Correct its tracks, or use it separately."
            )
        columns = {key: index for index, key in enumerate(keys)}
        by_name = {name: index for (_, name), index in reversed(columns.items())}
        missing = {name for name in self.static_points if name not in by_name}
        missing |= {p for p in self.body_points for name in individuals if (name, p) not in columns}
        if missing:
            raise VidriftError(
                f"{path} lacks the point(s) {format_list(sorted(missing))}. Track all "
                "recordings with one skeleton."
            )
        body = [[columns[name, point] for point in self.body_points] for name in individuals]
        return body, [by_name[name] for name in self.static_points]

    def make_recipe(self, fps: float) -> Recipe:
        stored = {
            "version": FEATURE_VERSION,
            "individual_count": self.individual_count,
            "body_points": self.body_points,
            "static_points": self.static_points,
        }
        return Recipe(IMPORTED, WEIGHTS_PREFIX + json.dumps(stored), None, Sampling("fps", fps))

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> Self:
        try:
            stored = json.loads(recipe.weights.removeprefix(WEIGHTS_PREFIX))
        except ValueError as error:
            raise VidriftError("The skeleton is corrupt. Import the tracks again.") from error
        if get_field(stored, "version", int) != FEATURE_VERSION:
            raise VidriftError("The pose features are of a newer format. Upgrade vidrift.")
        return cls(
            individual_count=get_field(stored, "individual_count", int),
            body_points=get_list(stored, "body_points", str),
            static_points=get_list(stored, "static_points", str),
        )


def is_pose_recipe(recipe: Recipe) -> bool:
    return recipe.backbone == IMPORTED and recipe.weights.startswith(WEIGHTS_PREFIX)


def _list_individuals(keys: list[PointKey]) -> list[str]:
    return sorted({individual for individual, _ in keys} - {SCENE})


def _measure_spreads(tracks: PoseTracks) -> list[tuple[str, float]]:
    """Return each tracked point's name and interdecile range, relative to the largest range."""
    spreads = []
    for index, (individual, name) in enumerate(tracks.keys):
        coordinates = tracks.coordinates[tracks.is_reliable[:, index], index]
        if individual != SCENE and len(coordinates):
            low, high = np.quantile(coordinates, [0.1, 0.9], axis=0)
            spreads.append((name, float(np.linalg.norm(high - low))))
    largest = max((spread for _, spread in spreads), default=0) or 1
    return [(name, spread / largest) for name, spread in spreads]
