"""Matplotlib figures that render users' names as plain text in any script, without pyplot."""

import io
import warnings
from contextlib import suppress
from pathlib import Path

from matplotlib import font_manager, rc_context
from matplotlib.figure import Figure
from matplotlib.text import Text

from vidrift.errors import VidriftError
from vidrift.files import PathLike, write_atomically

FORMATS = (".png", ".svg", ".pdf")
MAIN_FONT = "DejaVu Sans"  # ships with matplotlib


def create_figure(width: float, height: float) -> Figure:
    """Return an empty figure with constrained layout. The size is in inches."""
    return Figure((width, height), dpi=150, layout="constrained")


def save_figure(figure: Figure, path: PathLike) -> None:
    """Save as PNG, SVG or PDF, by the suffix. No text is parsed as mathtext or TeX."""
    path = Path(path)
    if path.suffix.lower() not in FORMATS:
        raise VidriftError(f"{path}: a plot's name must end in {', '.join(FORMATS)}.")
    write_atomically(path, render_figure(figure, path.suffix[1:].lower()))


def render_figure(figure: Figure, image_format: str) -> bytes:
    image = io.BytesIO()
    # Tick labels are created while drawing, so they take their settings from this context.
    with (
        rc_context({"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}),
        warnings.catch_warnings(),
    ):
        if image_format == "svg":  # the viewer supplies the fonts
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        for axes in figure.axes:
            axes.get_xticklabels()  # creates the tick labels
            axes.get_yticklabels()
        texts = figure.findobj(Text)
        families = _select_font_families({char for text in texts for char in text.get_text()})
        for text in texts:
            text.set(parse_math=False, usetex=False, fontfamily=families)
        figure.savefig(image, format=image_format)
    return image.getvalue()


def _select_font_families(characters: set[str]) -> list[str]:
    """Return the main font, then installed fonts that have the glyphs it lacks."""
    missing = {ord(char) for char in characters if char.isprintable()}
    fonts = sorted(
        (font for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name),
        key=lambda font: (font.name != MAIN_FONT, "Sans" not in font.name, font.name),
    )
    families = [MAIN_FONT]
    for font in fonts:
        if not missing:
            break
        with suppress(OSError, RuntimeError):  # removed since it was listed, or unreadable
            if covered := missing & font_manager.get_font(font.fname).get_charmap().keys():
                missing -= covered
                families.append(font.name)
    return [*dict.fromkeys(families), "sans-serif"]
