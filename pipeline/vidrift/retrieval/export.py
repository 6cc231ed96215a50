"""Writes search results as a label file or as a page of thumbnails."""

from collections.abc import Sequence
from pathlib import Path

from vidrift.errors import VidriftError
from vidrift.files import PathLike, write_csv
from vidrift.progress import track_progress
from vidrift.recipe import ReadOptions
from vidrift.retrieval.index import SearchResult

THUMBNAILS_PER_RESULT = 3
MAX_PAGE_RESULTS = 1000


def check_output_path(path: PathLike, overwrite: bool) -> Path:
    if (path := Path(path).expanduser()).is_dir():
        raise VidriftError(f"{path} is a directory. Name a file.")
    if path.exists() and not overwrite:
        raise VidriftError(f"{path} exists. Choose another name, or pass `overwrite=True`.")
    return path


def write_labels(
    results: Sequence[SearchResult], path: PathLike, label: str, *, overwrite: bool = False
) -> None:
    """Write a csv label file in which every result has the class `label`.

    Args:
        results: The results of `search`.
        path: The file to write.
        label: The class name.
        overwrite: Whether to replace an existing file.

    Raises:
        VidriftError: If `path` exists, or `label` is empty.

    Example:
        >>> write_labels(vidrift.search("features", example="spin/00.mp4"), "spins.csv", "spin")
    """
    if not label.strip():
        raise VidriftError("`label` is empty. Pass the class name of the results.")
    rows: list[list[object]] = [["path", "start", "end", "label", "crop"]]
    for clip in (result.to_clip() for result in results):
        rows.append([clip.path, clip.start, clip.end, label, ",".join(map(str, clip.crop or ()))])
    column_count = 5 if any(result.crop for result in results) else 4
    write_csv(check_output_path(path, overwrite), (row[:column_count] for row in rows))


def write_thumbnail_page(
    results: Sequence[SearchResult],
    path: PathLike,
    title: str,
    *,
    reading: ReadOptions | None = None,
    overwrite: bool = False,
) -> None:
    """Write one self-contained HTML page with frames of each result. This decodes those frames.

    Args:
        results: The results of `search`, at most 1,000.
        path: The file to write.
        title: The page's heading, such as the query.
        reading: The cache's `recipe.reading`, if it has options such as `frame_rate`.
        overwrite: Whether to replace an existing file.

    Raises:
        VidriftError: If `path` exists, or there are too many results.

    Example:
        >>> results = vidrift.search("features", example="spin/00.mp4", top=2)
        >>> write_thumbnail_page(results, "spins.html", "spin")
    """
    path = check_output_path(path, overwrite)
    if len(results) > MAX_PAGE_RESULTS:
        raise VidriftError(f"A page shows at most {MAX_PAGE_RESULTS:,} results. Reduce `top`.")
    from vidrift.inference.thumbnails import ThumbnailReader  # imports the decoders and torch
    from vidrift.report.html import write_page

    reader, cards = ThumbnailReader(reading), []
    with track_progress("Reading thumbnails", len(results), "results") as advance:
        for result in results:
            images = reader.read_evenly_spaced(result.to_clip(), THUMBNAILS_PER_RESULT)
            cards.append((result, images))
            advance()
    write_page(path, "search.html", title=title, cards=cards, notes=reader.get_notes())
