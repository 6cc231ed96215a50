"""Random edits, restarts and outside changes, against the store."""

import tempfile
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tests.annotation.helpers import (
    check_revision_names_losses,
    open_files,
    read_labels,
    write_recordings,
)
from vidrift.annotation.editor import LabelEditor
from vidrift.errors import VidriftError

keys = st.sampled_from(["videos/day1.mp4", "videos/day2.mp4"])
spans = st.lists(st.integers(0, 12), min_size=2, max_size=2, unique=True).map(sorted).map(tuple)
classes = st.sampled_from(["dig", "run", "sniff"])
labels = classes | st.just("background")


class LabelMachine(RuleBasedStateMachine):
    def __init__(self, cache, parent):
        super().__init__()
        self.cache, self.resources = cache, ExitStack()
        self.path = parent / f"{Path(tempfile.mkdtemp(dir=parent)).name}.csv"
        self.files = self.resources.enter_context(open_files(cache, self.path))
        self.states, self.copies = {0: self.get_state()}, []
        for name in ("dig", "run"):
            self.edit("create_class", name)

    def get_state(self):
        return self.files.store.labels, self.files.store.settings.classes

    def edit(self, method, *arguments):
        with suppress(VidriftError):
            getattr(LabelEditor(self.files.store), method)(*arguments)

    @rule(method=st.sampled_from(["set_label", "delete_label"]), key=keys, span=spans, label=labels)
    def replace_labels(self, method, key, span, label):
        self.edit(method, key, span, label)

    @rule(key=keys, span=spans, label=labels, choice=st.integers(0, 2))
    def add_labels_without_replacing_any(self, key, span, label, choice):
        before = self.files.store.labels[key]
        if choice == 0:
            self.edit("fill_label", key, span, label)
        elif choice == 1:
            self.edit("accept_prediction", key, [(*span, label)])
        else:
            self.edit("mark_reviewed", key, span)
        check_revision_names_losses(before, self.files.store.labels[key], "")

    @rule(key=keys, span=spans, index=st.integers(0, 9), label=labels, is_moved=st.booleans())
    def change_interval(self, key, span, index, label, is_moved):
        rows = [row for row in self.files.store.labels[key] if row.label != "unwatched"]
        if rows and is_moved:
            self.edit("update_interval", key, rows[index % len(rows)][1:4], span)
        elif rows:
            self.edit("relabel_span", key, rows[index % len(rows)][1:4], label)

    @rule(name=classes, other=classes, choice=st.integers(0, 3))
    def change_classes(self, name, other, choice):
        commands = [
            ("create_class", name),
            ("update_class", name, other, "9"),
            ("delete_class", name, None if other == name else other),
            ("set_overlap", name < other),
        ]
        self.edit(*commands[choice])

    @rule(redo=st.booleans())
    def undo(self, redo):
        store = self.files.store
        stack = store.redo_stack if redo else store.undo_stack
        expected = self.states.get(stack[-1].id - (not redo)) if stack else self.get_state()
        store.undo(redo=redo)
        assert expected in (None, self.get_state())

    @rule()
    def restart(self):
        expected = self.get_state()
        self.resources.close()
        self.files = self.resources.enter_context(open_files(self.cache, self.path))
        assert self.get_state() == expected

    @rule(index=st.integers(0, 30), row=st.integers(1, 9), delete=st.booleans())
    def save_an_older_copy_from_a_spreadsheet(self, index, row, delete):
        expected = self.get_state()
        lines = self.copies[index % len(self.copies)].splitlines()
        if delete:
            del lines[row : row + 1]
        self.path.write_text("\r\n".join(lines).replace(";", "|").replace(",", ";"))
        self.files.synchronize()
        assert self.get_state() == expected

    @rule(resolution=st.sampled_from(["combine", "file", "page"]))
    def answer_the_question(self, resolution):
        for change in list(self.files.changes.values()):
            self.files.resolve_change(change.id, resolution)

    @invariant()
    def check_the_last_revision_and_the_csv(self):
        self.files.synchronize()
        store = self.files.store
        before = self.states[max(self.states)][0]
        description = store.revisions[-1].description if store.version not in self.states else ""
        rows = (list(chain.from_iterable(state.values())) for state in (before, store.labels))
        check_revision_names_losses(*rows, description)
        self.states[store.version] = self.get_state()
        if not self.files.changes and ";start" not in self.path.read_text():
            self.copies.append(self.path.read_text())
            for key, intervals in store.labels.items():
                written = read_labels(self.path, key)
                names = {(a, b, name) for a, b, cell in written for name in cell.split(";")}
                assert names == {row[1:4] for row in intervals}

    def teardown(self):
        with self.resources:
            for version, expected in self.states.items():
                self.files.store.restore(version)
                assert self.get_state() == expected


def test_no_label_changes_unnamed_and_every_state_can_be_restored(tmp_path):
    cache = write_recordings(tmp_path, 2, seconds=12)
    run_state_machine_as_test(
        lambda: LabelMachine(cache, tmp_path),
        settings=settings(max_examples=15, stateful_step_count=40),
    )
