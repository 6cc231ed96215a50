"""Validates the JSON commands of the page, and applies them to a session."""

from typing import Any

from vidrift.annotation import views
from vidrift.annotation.candidates import ItemSpan
from vidrift.annotation.editor import LabelEditor, LabelledSpan
from vidrift.annotation.session import AnnotationSession
from vidrift.errors import VidriftError, check_number
from vidrift.recipe import Span
from vidrift.schema import get_field

# The commands that are allowed during a blind check.
BLIND_COMMANDS = (
    "start_check", "stop_check", "answer_draw", "skip_draw", "create_class", "undo", "redo",
)  # fmt: skip


def parse_item_index(session: AnnotationSession, document: Any) -> int:
    index = get_field(document, "item", int)
    check_number('"item"', index, 0, len(session.items) - 1, integer=True)
    return index


def parse_span(document: Any) -> Span:
    start, end = (get_field(document, key, float) for key in ("start", "end"))
    check_number('"start"', start, 0)
    check_number('"end"', end, start)
    return start, end


def parse_item_span(session: AnnotationSession, document: Any) -> ItemSpan:
    return ItemSpan(parse_item_index(session, document), *parse_span(document))


def _parse_labelled_span(document: Any) -> LabelledSpan:
    return *parse_span(document), get_field(document, "label", str)


def _parse_labelled_spans(document: Any) -> list[LabelledSpan]:
    return [_parse_labelled_span(span) for span in get_field(document, "spans", list)]


def apply_command(session: AnnotationSession, document: Any) -> views.Document | None:
    """Apply one command. Return the revision that it created, if any."""
    name = get_field(document, "command", str)
    store = session.store
    with store.lock:
        if name not in BLIND_COMMANDS:
            session.blind_check.require_inactive()
        version = store.version
        _dispatch_command(session, name, document)
        revision = store.revisions[-1] if store.version != version else None
        session.blind_check.update_draw()
    session.files.synchronize()
    return views.describe_revision(session, revision) if revision else None


def _dispatch_command(session: AnnotationSession, name: str, document: Any) -> None:
    tolerance = get_field(document, "tolerance", float, optional=True) or 0.0
    editor = LabelEditor(session.store, tolerance)
    check = session.blind_check

    def get_key() -> str:
        return session.items[parse_item_index(session, document)].key

    def get_text(field: str, *, optional: bool = False) -> Any:
        return get_field(document, field, str, optional=optional)

    def get_old_label() -> LabelledSpan:
        return _parse_labelled_span(get_field(document, "old", dict))

    match name:
        case "set_label":
            editor.set_label(get_key(), parse_span(document), get_text("label"))
        case "fill_label":
            editor.fill_label(get_key(), parse_span(document), get_text("label"))
        case "delete_label":
            editor.delete_label(get_key(), parse_span(document), get_text("label", optional=True))
        case "relabel":
            editor.relabel_span(get_key(), get_old_label(), get_text("label"))
        case "update_interval":
            editor.update_interval(get_key(), get_old_label(), parse_span(document))
        case "split_interval":
            editor.split_interval(get_key(), get_old_label(), get_field(document, "start", float))
        case "accept":
            editor.accept_prediction(get_key(), _parse_labelled_spans(document))
        case "mark_reviewed":
            editor.mark_reviewed(get_key(), parse_span(document))
        case "skip":
            session.queues.skip(parse_item_span(session, document))
        case "confirm":
            session.queues.confirm_labels(parse_item_span(session, document))
        case "start_check":
            check.start(hides_names=get_field(document, "hides_names", bool))
        case "stop_check":
            check.stop()
        case "answer_draw":
            span = parse_item_span(session, document)
            check.require_pending(span)
            editor.save_audit(get_key(), span[1:], _parse_labelled_spans(document))
        case "skip_draw":
            check.skip(parse_item_span(session, document))
        case "create_class":
            editor.create_class(get_text("name"))
        case "update_class":
            editor.update_class(get_text("name"), get_text("new_name"), get_text("key"))
        case "delete_class":
            editor.delete_class(get_text("name"), get_text("replacement", optional=True))
        case "set_overlap":
            editor.set_overlap(get_field(document, "allows_overlap", bool))
        case "undo" | "redo":
            check.require_own_edit(redo=name == "redo")
            session.store.undo(redo=name == "redo")
        case "restore":
            session.store.restore(get_field(document, "revision", int))
        case "resolve_change":
            session.files.resolve_change(get_text("id"), get_text("resolution"))
        case "export":
            session.start_export()
        case _:
            raise VidriftError(f'Unknown command "{name}".')
