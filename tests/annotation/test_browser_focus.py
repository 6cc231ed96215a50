import vidrift
from tests.annotation.pages import expect, serve_page
from tests.inference.helpers import SMALL_BACKBONE_OPTIONS
from tests.video.scenes import HEIGHT, WIDTH, compute_position, render_scene
from vidrift.video import write_video

COUNT_YELLOW_PIXELS = """(canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((red, index) => index % 4 === 0 && red - data[index + 2] > 110).length;
}"""


def test_subject_button_shows_the_box_in_six_frames(browser, tmp_path):
    frames = (render_scene(compute_position(index / 4)) for index in range(24))
    write_video(tmp_path / "videos" / "day.mp4", frames, 4)
    cache = vidrift.extract(
        tmp_path / "videos", tmp_path / "features", fps=2, focus="motion", **SMALL_BACKBONE_OPTIONS
    )
    with serve_page(browser, cache, tmp_path / "labels.csv", "segmentation") as (page, _):
        page.get_by_role("button", name="Subject").click()
        canvas = page.locator("#focus-frames")
        expect(canvas).to_have_attribute("height", str(2 * HEIGHT))
        expect(canvas).to_have_attribute("width", str(3 * WIDTH))
        assert canvas.evaluate(COUNT_YELLOW_PIXELS) > 6 * 50
