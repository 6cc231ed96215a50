"""Validates the JSON commands of the page, and applies them to a session."""

from typing import Any

from vidrift.annotation.candidates import ItemSpan
from vidrift.annotation.editor import LabelledSpan
from vidrift.annotation.session import AnnotationSession
from vidrift.errors import VidriftError, check_number
from vidrift.recipe import Span
from vidrift.schema import get_field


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


def apply_command(session: AnnotationSession, document: Any) -> str | None:
    """Apply one command. Return a description of the edit that an undo or a redo affected."""
    editor = session.editor

    def get_key() -> str:
        return session.items[parse_item_index(session, document)].key

    def get_text(name: str, optional: bool = False) -> Any:
        return get_field(document, name, str, optional=optional)

    match name := get_text("command"):
        case "set_label":
            editor.set_label(get_key(), parse_span(document), get_text("label"))
        case "delete_label":
            editor.delete_label(get_key(), parse_span(document), get_text("label", True))
        case "update_interval":
            old, new = (_parse_labelled_span(get_field(document, k, dict)) for k in ("old", "new"))
            editor.update_interval(get_key(), old, new)
        case "accept":
            spans = [_parse_labelled_span(span) for span in get_field(document, "spans", list)]
            editor.accept_prediction(get_key(), spans, replace=get_field(document, "replace", bool))
        case "mark_reviewed":
            editor.mark_reviewed(get_key(), [*map(parse_span, get_field(document, "spans", list))])
        case "finish_audit":
            session.finish_audit(parse_item_span(session, document), get_text("label", True))
        case "skip":
            session.queues.skip(parse_item_span(session, document))
        case "create_class":
            editor.create_class(get_text("name"))
        case "update_class":
            editor.update_class(get_text("name"), get_text("new_name"), get_text("key"))
        case "delete_class":
            editor.delete_class(get_text("name"), get_text("replacement", True))
        case "set_overlap":
            editor.set_overlap(get_field(document, "allows_overlap", bool))
        case "undo" | "redo":
            return session.store.undo(redo=name == "redo")
        case "export":
            session.start_export()
        case _:
            raise VidriftError(f'Unknown command "{name}".')
    return None
