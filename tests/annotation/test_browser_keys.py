"""What keys, clicks and drags do to a recording with background, groom 5-10 and rear 20-25."""

import pytest

from tests.annotation.helpers import list_events, read_rows
from tests.annotation.pages import (
    MODEL_Y,
    SECOND,
    click_timeline,
    drag_timeline,
    expect,
    load_page,
    move_pointer,
    play_until,
    send_keys,
    serve_page,
    wait_until_settled,
    write_project,
)
from vidrift.annotation.candidates import ItemSpan
from vidrift.annotation.predictor import PredictedSpan
from vidrift.annotation.queues import Suggestion
from vidrift.annotation.recording_predictor import RecordingPredictor
from vidrift.errors import WriteError

DAY_1, DAY_2 = "videos/day1.mp4", "videos/day2.mp4"
EVENTS = [(5, 10, "groom"), (20, 25, "rear")]
PREDICTIONS = [PredictedSpan(0, 30, "spin", 0.9), PredictedSpan(30, 40, "background", 0.9)]


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory):
    """A page whose model always predicts `PREDICTIONS`."""
    directory = tmp_path_factory.mktemp("keys")
    cache, path = write_project(directory), directory / "labels.csv"
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(RecordingPredictor, "update", lambda *_: iter(()))
        monkeypatch.setattr(RecordingPredictor, "get_predictions", lambda *_: PREDICTIONS)
        with serve_page(browser, cache, path, "segmentation") as (page, session):
            for name in ("groom", "rear", "spin"):
                session.editor.create_class(name)
            for start, end, label in [(0, 40, "background"), *EVENTS]:
                session.editor.set_label(DAY_1, (start, end), label)
            yield page, session, session.store.version


@pytest.fixture
def session(opened):
    _, session, version = opened
    session.blind_check.stop()
    session.store.restore(version)
    return session


@pytest.fixture
def page(opened, session):
    """The page in its initial state, which is quicker than a reload."""
    opened[0].evaluate("""async () => {
        const { loadProject } = await import("./js/sync.js");
        const { updateState } = await import("./js/state.js");
        const { seekTo } = await import("./js/player/player.js");
        await loadProject(0);
        const view = { start: 0, end: 40 };
        updateState({ review: null, mode: { name: "idle" }, isPlaying: false, speed: 1, view });
        seekTo(0);
    }""")
    wait_until_settled(opened[0])
    return opened[0]


def list_bouts(session, key=DAY_1):
    return [row for row in list_events(session.store, key) if row[2] != "background"]


@pytest.mark.parametrize(("seconds", "y"), [(28, 60), (28, MODEL_Y), (6, 60)])
def test_keys_after_a_click_and_playback_mark_an_interval(page, session, seconds, y):
    click_timeline(page, seconds, y)
    start = play_until(page, seconds + 0.2)
    send_keys(page, "3", SECOND, "3")
    assert (start, pytest.approx(start + 1), "spin") in list_bouts(session)
    assert (20, 25, "rear") in list_bouts(session)
    assert ("replacing groom" in page.inner_text("#last-edit")) == (seconds == 6)


def test_correcting_a_prediction_replaces_no_manual_label(page, session):
    drag_timeline(page, 12, 14)
    send_keys(page, "Delete")
    click_timeline(page, 28, MODEL_Y)
    expect(page.locator("#hints")).to_contain_text("your labels stay")
    send_keys(page, "2")
    assert list_bouts(session) == sorted([*EVENTS, (12, 14, "rear")])


def test_a_click_neither_selects_background_nor_interrupts_an_open_interval(page, session):
    click_timeline(page, 12)
    drag_timeline(page, 12, 18)
    send_keys(page, "3")
    click_timeline(page, 30)
    send_keys(page, "1")
    click_timeline(page, 32)
    send_keys(page, "1")
    assert list_bouts(session) == sorted([*EVENTS, (12, 18, "spin"), (30, 32, "groom")])


def test_class_names_in_a_row_are_not_commands(page, session):
    play_until(page, 0.2)
    send_keys(page, "ArrowDown", "c")
    page.keyboard.type("sniff\nrest\n")
    send_keys(page, "Escape")
    assert [item.name for item in session.store.settings.classes][3:] == ["sniff", "rest"]
    assert list_events(session.store, DAY_2) == []


def test_r_marks_only_what_was_just_played_also_with_a_label_selected(page, session):
    session.editor.set_label(DAY_2, (20, 20.2), "groom")
    send_keys(page, "ArrowDown")
    play_until(page, 0.2)
    click_timeline(page, 19.8)
    end = play_until(page, 20.4)
    send_keys(page, ",", "r")
    expected = [(19.8, 20, "background"), (20, 20.2, "groom"), (20.2, end, "background")]
    assert list_events(session.store, DAY_2) == expected
    send_keys(page, "Control+z", "r")
    assert list_events(session.store, DAY_2) == expected[1:2]


def test_renaming_a_class_keeps_its_open_interval(page, session):
    send_keys(page, "3", SECOND)
    page.get_by_label("Edit spin").click()
    page.fill("#edit-name", "turn")
    send_keys(page, "Enter")
    expect(page.locator("#class-dialog")).to_be_hidden()
    send_keys(page, "3")
    assert list_bouts(session) == [(0, 1, "turn"), *EVENTS]


def test_a_label_is_resized_and_split_and_escape_cancels_a_drag(page, session):
    click_timeline(page, 7)
    move_pointer(page, 10)
    page.mouse.down()
    move_pointer(page, 22)
    send_keys(page, "Escape")
    move_pointer(page, 23)
    page.mouse.up()
    send_keys(page)
    assert list_bouts(session) == EVENTS
    click_timeline(page, 7)
    drag_timeline(page, 10, 12.03)
    send_keys(page, ",", SECOND, SECOND, "s", ".", "2")
    assert list_bouts(session) == [(5, 7, "groom"), (7, 12, "rear"), EVENTS[1]]


def test_a_drag_is_pending_while_its_frames_are_downloaded(page, session):
    page.evaluate("""() => {
        window.fetchNow = fetch.bind(window);
        window.fetch = async (url, options) => {
            if (url.includes("frames")) await new Promise((resolve) => setTimeout(resolve, 300));
            return fetchNow(url, options);
        };
    }""")
    send_keys(page, "ArrowDown", "ArrowUp")
    click_timeline(page, 22)
    drag_timeline(page, 25, 35.03)
    page.evaluate("() => { window.fetch = fetchNow; }")
    assert list_bouts(session) == [EVENTS[0], (20, 35, "rear")]


def test_a_key_marks_the_displayed_frame_when_decoding_is_slow(page, session):
    page.evaluate("""() => {
        window.decode = createImageBitmap.bind(window);
        window.createImageBitmap = (blob) =>
            new Promise((resolve) => setTimeout(() => resolve(decode(blob)), 150));
    }""")
    send_keys(page, ">", ">", ">", "3")
    end = play_until(page, 2, key="3")
    page.evaluate("() => { window.createImageBitmap = decode; }")
    assert list_bouts(session)[0] == (0, end, "spin")


def test_enter_saves_what_its_button_names_and_undo_returns_there(page, session, monkeypatch):
    spans = [ItemSpan(1, 32, 34), ItemSpan(1, 2, 4), ItemSpan(1, 6, 8)]
    monkeypatch.setattr(session, "suggest", lambda *_: list(map(Suggestion, spans)))
    send_keys(page, "Shift+M")
    expect(page.locator("#review-card .primary")).to_contain_text("Yes, save groom")
    send_keys(page, "Enter")
    send_keys(page, "Escape", "ArrowUp", "Control+z")
    expect(page.locator("#item-name")).to_have_text("day2.mp4")
    expect(page.locator("#current-time")).to_have_text("0:32.000")
    expect(page.locator("#toast")).to_have_text("Undone: Labelled groom 0:32.00–0:34.00 · day2.mp4")
    page.focus("#queue-next")
    send_keys(page, "Enter")
    expect(page.locator("#review-card .primary")).to_contain_text("Accept background")
    send_keys(page, "Enter")
    assert list_events(session.store, DAY_2) == [(32, 34, "background")]


def test_a_decision_resolves_a_mistake_and_preserves_its_neighbours(page, session, monkeypatch):
    spans = [ItemSpan(0, 9.8, 13), ItemSpan(0, 19.8, 25.2), ItemSpan(0, 30, 32)]
    mistakes = [Suggestion(span, [PredictedSpan(*span[1:], "spin", None)]) for span in spans]
    monkeypatch.setattr(
        session, "suggest", lambda *_: session.queues.filter_mistakes(mistakes, count=5)
    )
    for key in ("Shift+D", "0", "1"):
        send_keys(page, key)
    expect(page.locator("#review-card .primary")).to_contain_text("Keep background")
    send_keys(page, "Enter")
    expect(page.locator("#review-card")).to_contain_text("No label is contradicted")
    assert list_bouts(session) == [EVENTS[0], (20, 25, "groom")]
    after_restart = type(session.queues)(session.store, session.predictor)
    assert after_restart.filter_mistakes(mistakes, count=5) == []


def test_a_check_stays_blind_and_its_open_draw_is_dropped(page, session):
    page.check("#hide-names")
    send_keys(page, "Shift+B")
    draw = session.blind_check.pending
    responses = []
    page.on("response", lambda item: item.url.endswith("api/item") and responses.append(item))
    send_keys(page, "Control+s", "ArrowDown", "ArrowUp")
    load_page(page)
    expect(page.locator("#review-card")).to_contain_text("Blind check")
    assert all(item.json()["predictions"] == [] for item in responses[-1:])
    assert (session.blind_check.pending, session.get_export_job()) == (draw, None)
    assert "day" not in page.inner_text("body")
    drag_timeline(page, draw.start + 1, draw.start + 2)
    send_keys(page, "2")
    expect(page.locator("#review-card .primary")).to_contain_text("Save rear and background")
    send_keys(page, "Enter")
    expect(page.locator("#draw-counter")).to_contain_text("1 of at least 20")
    assert [row[1:5] for row in session.store.labels[DAY_2] if row.source] == [
        (draw.start, draw.start + 1, "background", "audit"),
        (draw.start + 1, draw.start + 2, "rear", "audit"),
        (draw.start + 2, draw.end, "background", "audit"),
    ]
    dropped = session.blind_check.pending
    send_keys(page, "Escape")
    expect(page.locator("#score strong")).to_have_text("No better than chance")
    send_keys(page, "Shift+B")
    assert session.blind_check.pending not in (None, dropped)


def test_an_outdated_copy_is_reported_and_loses_no_label(page, session):
    path = session.files.path
    outdated = path.read_text()
    send_keys(page, "ArrowDown", "1", SECOND, "1", SECOND, "2", SECOND, "2")
    path.write_text(outdated.replace(",,,", ",m1,,"))
    expect(page.locator("#change-summary")).to_contain_text("0 added, 5 changed, 2 removed")
    expect(page.locator("#change-rows")).to_contain_text("groom; group: empty → m1")
    expect(page.locator("#save-status")).not_to_contain_text("Saved")
    page.click("#resolve-combine")
    expect(page.locator("#save-status")).to_contain_text("Saved")
    assert list_bouts(session, DAY_2) == [(0, 1, "groom"), (2, 3, "rear")]
    assert {row["group"] for row in read_rows(path)} == {"m1"}


def test_a_locked_csv_is_written_later_and_history_restores_a_version(page, session, monkeypatch):
    def raise_sharing_violation(*_):
        raise WriteError("Cannot write.") from PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr("vidrift.annotation.label_files.write_atomically", raise_sharing_violation)
        send_keys(page, "3", SECOND, "3")
        expect(page.locator("#banner")).to_contain_text("cannot be written (Permission denied)")
        expect(page.locator("#save-status")).not_to_contain_text("Saved")
    expect(page.locator("#save-status")).to_contain_text("Saved")
    assert read_rows(session.files.path)[0]["label"] == "spin"
    send_keys(page, "Shift+H")
    page.get_by_label(f"Restore version {session.store.version - 1}", exact=True).click()
    send_keys(page)
    assert list_bouts(session) == EVENTS
