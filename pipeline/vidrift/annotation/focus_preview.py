"""Renders the subject's box over a few frames, so that users see what the backbone received."""

import io

from PIL import Image

from vidrift.annotation.items import Item
from vidrift.annotation.playback import JPEG_QUALITY
from vidrift.recipe import ReadOptions
from vidrift.video import read_frames

COLUMN_COUNT, ROW_COUNT = 3, 2
MAX_FRAME_SIZE = (400, 400)
RADIUS_SECONDS = 3.0


def render_focus_preview(item: Item, seconds: float, options: ReadOptions) -> bytes:
    """Return a JPEG grid of evenly spaced frames of `item` around `seconds`."""
    frames = read_frames(
        item.clip.path,
        frames=COLUMN_COUNT * ROW_COUNT,
        start=max(seconds - RADIUS_SECONDS, item.start),
        end=min(seconds + RADIUS_SECONDS, item.end),
        crop=item.clip.crop,
        show_focus=True,
        **options.to_json(),
    )
    images = [Image.fromarray(rgb) for _, rgb in frames]
    for image in images:
        image.thumbnail(MAX_FRAME_SIZE)
    width, height = images[0].size
    grid = Image.new("RGB", (COLUMN_COUNT * width, ROW_COUNT * height))
    for index, image in enumerate(images):
        row, column = divmod(index, COLUMN_COUNT)
        grid.paste(image, (column * width, row * height))
    grid.save(file := io.BytesIO(), "jpeg", quality=JPEG_QUALITY)
    return file.getvalue()
