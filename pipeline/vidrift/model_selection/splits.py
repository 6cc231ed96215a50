"""The evaluation protocols, which split clips into training and test sets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vidrift.datasets import Clip
from vidrift.errors import VidriftError, check_choice, check_number, format_list, format_suggestion
from vidrift.model_selection import grouping
from vidrift.model_selection.dataset import Dataset
from vidrift.model_selection.folds import Split, make_folds
from vidrift.model_selection.relations import ClipRelations
from vidrift.model_selection.target_types import CLASSES
from vidrift.model_selection.targets import Targets

PROTOCOLS = ("auto", "split", "folds", "blocks", "random", "cdn")
ACCEPTED, AUDIT = "accepted", "audit"  # values of `Clip.source`
ACCEPTED_REASON = f'their source is "{ACCEPTED}", so their labels are predictions of a model'
ALL_ACCEPTED_ERROR = (
    f"No clip remains to test on: {ACCEPTED_REASON}. Label some without a suggestion, in an audit."
)
UNGROUPED_CAVEAT = (
    "Without groups, this score may be optimistic: clips of one subject or session can be both "
    "trained and tested on. Add a group column, or pass `group_by`."
)
MIN_AUDIT_CLIPS = 20
CDN_SPLIT_COUNT = 100
MIN_RELIABLE_CLIPS = 5  # per class
VALIDATION_FOLDS = 4
VALIDATION_CLIPS = 2000  # further validation folds are skipped once this many clips are tested


@dataclass(frozen=True)
class CrossValidationConfig:
    protocol: str = "auto"
    folds: int = 5
    repeats: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("`protocol`", self.protocol, PROTOCOLS)
        check_number("`folds`", self.folds, 2, 1000, integer=True)
        if self.repeats is not None:
            check_number("`repeats`", self.repeats, 1, 1000, integer=True)
        check_number("`seed`", self.seed, 0, 2**32 - 1, integer=True)


@dataclass(frozen=True)
class SplitPlan:
    splits: list[Split]
    description: str
    relations: ClipRelations
    units: np.ndarray  # codes of the independent sets of clips, for confidence intervals
    targets: Targets  # with the relations that heads use for internal validation
    may_leak: bool = False  # the splits ignore `relations`
    # With one fixed split, the test clips must not influence the saved model. These folds of the
    # training clips then select the head and calibrate it.
    validation_splits: list[Split] | None = None
    is_published: bool = False  # a paper's protocol, which scores uncalibrated outputs
    notes: list[str] = field(default_factory=list)
    caveat: str | None = None  # why the scores may be optimistic

    @property
    def is_fixed(self) -> bool:
        return self.validation_splits is not None

    @property
    def fit_rows(self) -> np.ndarray:
        """The indices of the clips that the final model is fitted on."""
        return self.splits[0][0] if self.is_fixed else np.arange(len(self.units))


def make_plan(data: Dataset, config: CrossValidationConfig) -> SplitPlan:
    """Split `data`. No clip is tested that is related to one its backbone was fine-tuned on."""
    _check_classes(data)
    protocol, record = config.protocol, data.provenance.backbone_record
    groups = grouping.group_clips(data, force_time_blocks=protocol == "blocks")
    group_names, relations = [clip.group for clip in data.clips], groups.relations
    is_fitted = grouping.find_fitted_clips(data.video_fingerprints, group_names, record)
    if protocol == "auto" and get_test_mask(data.clips).any():
        protocol = "split"
    if protocol != "split" and is_fitted.any():
        rows = np.arange(len(is_fitted))
        # Fine-tuning clusters each class, so the earlier check on frozen features has priority.
        is_held_out = np.isin(data.video_fingerprints, list(record.held_out))
        is_fitted |= relations.find_related(rows, rows[is_fitted]) & ~is_held_out
    if protocol == "auto" and 0 < is_fitted.mean() < 1:
        origin = "the split that the backbone was fine-tuned with"
        plan = _plan_fixed_split(data, relations, config, ~is_fitted, origin)
    elif protocol == "split":
        plan = _plan_given_split(data, relations, config)
    elif protocol == "cdn":
        plan = _plan_cdn_halves(data, relations, config)
    elif protocol == "random":
        unrelated = ClipRelations.from_groups(np.arange(len(data.clips)))
        plan = _plan_folds(data, grouping.Grouping(unrelated, "at random, ignoring groups"), config)
        plan = replace(plan, relations=relations, units=relations.components, may_leak=True)
    else:
        plan = _plan_folds(data, groups, config)
    plan = _drop_fitted_test_clips(plan, is_fitted)
    plan = select_test_clips(data, plan, prefer_audit=protocol == "auto")
    notes = [*plan.notes, *_make_class_notes(data, plan)]
    if plan.is_fixed or len(set(group_names) - {None}) > 1:
        return replace(plan, notes=notes)
    return replace(plan, notes=[*notes, UNGROUPED_CAVEAT], caveat=UNGROUPED_CAVEAT)


def get_test_mask(clips: Sequence[Clip]) -> np.ndarray:
    """Return a mask of the test clips, or else the validation clips, unless that is all clips."""
    splits = np.array([clip.split or "" for clip in clips])
    is_test = splits == ("test" if "test" in splits else "val")
    return is_test & ~is_test.all()


def _plan_given_split(
    data: Dataset, relations: ClipRelations, config: CrossValidationConfig
) -> SplitPlan:
    is_test = get_test_mask(data.clips)
    if not is_test.any():
        raise VidriftError(
            "`protocol='split'` requires labelled training and test clips, from a split column or "
            "from train/ and test/ directories. Omit `protocol`."
        )
    plan = _plan_fixed_split(data, relations, config, is_test, "the given split")
    other_count = sum(data.clips[row].split != "train" for row in plan.fit_rows)
    note = f"{other_count:,} clips marked val, or not marked, are in the training set."
    return replace(plan, notes=[note] if other_count else [])


def _plan_fixed_split(
    data: Dataset,
    relations: ClipRelations,
    config: CrossValidationConfig,
    is_test: np.ndarray,
    origin: str,
) -> SplitPlan:
    train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    # Recomputed without the test clips, whose labels would otherwise affect the clusters.
    inner = grouping.group_clips(data.take(train)).relations
    folds = make_folds(data.strata[train], inner, VALIDATION_FOLDS, config.seed)
    fold_count = np.cumsum([len(rows) for _, rows in folds.splits]).searchsorted(VALIDATION_CLIPS)
    inner_rows = train.searchsorted(np.arange(len(is_test))).clip(max=len(train) - 1)
    return SplitPlan(
        [(train, test)],
        f"{origin}: {len(train):,} training and {len(test):,} test clips",
        relations,
        make_folds(data.strata, relations, config.folds, 0).units,
        Targets(data.matrix, folds.units[inner_rows], data.target_type, inner.take(inner_rows)),
        may_leak=True,
        validation_splits=[(train[a], train[b]) for a, b in folds.splits[: fold_count + 1]],
    )


def _plan_folds(
    data: Dataset, groups: grouping.Grouping, config: CrossValidationConfig
) -> SplitPlan:
    relations, repeat_count = groups.relations, config.repeats or 1
    if not relations.sources.any():
        raise VidriftError("All clips are one recording or copies of it. Add other recordings.")
    seeds = range(config.seed * 1000, config.seed * 1000 + repeat_count)
    repeats = [make_folds(data.strata, relations, config.folds, seed) for seed in seeds]
    first_splits, units, is_crossed = repeats[0]
    if data.target_type.is_exclusive and grouping.find_confined_classes(data.strata, units).all():
        remedy = "random" if relations.spans is None else "blocks"
        raise VidriftError(
            f"Each class ({format_list(data.stratum_names)}) is one clip, group or recording, so "
            "none can be tested on independent data. Add other recordings of each class, or use "
            f"`protocol={remedy!r}` for a score that is valid for these recordings only."
        )
    if not first_splits:
        raise VidriftError(
            "Every fold has an empty training set: the intervals overlap, or all groups and "
            "recordings are connected. Label a longer span, or other recordings."
        )
    description = f"{len(first_splits)} folds {groups.description}"
    if is_crossed:
        description += "; each is tested on other groups and other recordings than it trains on"
    description += f", {repeat_count} times" if repeat_count > 1 else ""
    splits = [split for folds in repeats for split in folds.splits]
    targets = Targets(data.matrix, units, data.target_type, relations)
    return SplitPlan(splits, description, relations, units, targets, notes=[*groups.notes])


def _plan_cdn_halves(
    data: Dataset, relations: ClipRelations, config: CrossValidationConfig
) -> SplitPlan:
    if data.target_type != CLASSES:
        raise VidriftError("`protocol='cdn'` requires one class per clip. Omit `protocol`.")
    rng, all_rows = np.random.default_rng(config.seed), np.arange(len(data.clips))
    rows_by_class = [np.flatnonzero(column) for column in data.matrix.T]
    if max(map(len, rows_by_class)) < 2:
        raise VidriftError("`protocol='cdn'` requires classes of at least two clips. Add clips.")
    splits = []
    for _ in range(config.repeats or CDN_SPLIT_COUNT):
        train = np.concatenate([rng.permutation(rows)[: len(rows) // 2] for rows in rows_by_class])
        splits.append((np.sort(train), np.setdiff1d(all_rows, train)))
    title = f"the CDN paper's {len(splits)} random stratified halves, ignoring groups"
    units, targets = relations.components, Targets(data.matrix, all_rows, CLASSES)
    return SplitPlan(splits, title, relations, units, targets, may_leak=True, is_published=True)


def _restrict_tests(splits: list[Split], is_testable: np.ndarray) -> list[Split]:
    return [(train, test[is_testable[test]]) for train, test in splits if is_testable[test].any()]


def select_test_clips(data: Dataset, plan: SplitPlan, *, prefer_audit: bool) -> SplitPlan:
    """Never test on accepted predictions. With `prefer_audit`, test only a sufficient audit."""
    if not (splits := _restrict_tests(plan.splits, data.is_scored)):
        raise VidriftError("No test clip has a label. Label the test clips, or change the split.")
    folds = plan.validation_splits and _restrict_tests(plan.validation_splits, data.is_scored)
    plan = replace(plan, splits=splits, validation_splits=folds)
    sources = np.array([clip.source or "" for clip in data.clips])
    is_accepted, is_audit = sources == ACCEPTED, sources == AUDIT
    if is_accepted.any():
        if not (splits := _restrict_tests(plan.splits, ~is_accepted)):
            raise VidriftError(ALL_ACCEPTED_ERROR)
        folds = plan.validation_splits and _restrict_tests(plan.validation_splits, ~is_accepted)
        note = f"{is_accepted.sum():,} clips are never tested: {ACCEPTED_REASON}."
        plan = replace(plan, splits=splits, validation_splits=folds, notes=[*plan.notes, note])
    if not (prefer_audit and is_audit.any()):
        return plan
    splits = _restrict_tests(plan.splits, is_audit)
    rows = sorted({row for _, test in splits for row in test})
    if len(rows) < MIN_AUDIT_CLIPS or not np.diff(data.strata[rows], axis=0).any():
        note = (
            f"The {len(rows):,} audit clips are too few to test on alone, so the score includes "
            f"clips that were not drawn at random. Audit {MIN_AUDIT_CLIPS}, of at least 2 classes."
        )
        return replace(plan, notes=[*plan.notes, note])
    description = f"{plan.description}; only the {len(rows):,} audit clips are tested"
    return replace(plan, splits=splits, description=description)


def _drop_fitted_test_clips(plan: SplitPlan, is_fitted: np.ndarray) -> SplitPlan:
    if not (splits := _restrict_tests(plan.splits, ~is_fitted)):
        raise VidriftError(
            "The backbone was fine-tuned on the recordings of every test clip, so any score would "
            "be inflated. Add the clips that were held out from fine-tuning, or new recordings."
        )
    count = len({row for _, test in plan.splits for row in test[is_fitted[test]]})
    note = f"{count:,} clips are never tested: the backbone was fine-tuned on their recordings."
    return replace(plan, splits=splits, notes=[*plan.notes, note] if count else plan.notes)


def _check_classes(data: Dataset) -> None:
    names = data.stratum_names
    if len(names) >= (2 if data.target_type.is_exclusive else 1):
        return
    remedy = (
        "Put each class's videos in a separate directory and extract again, or set `labels` to a "
        "file that lists every clip to use."
    )
    if any(clip.interval for clip in data.clips):
        remedy = (
            "To distinguish these events from the time between them, extract again with "
            f"`whole=True`, then run `vidrift.train(task='segmentation')`. Otherwise: {remedy}"
        )
    raise VidriftError(
        f'All {len(data.clips):,} labelled clip(s) have the class "{names[0]}". {remedy}'
        if names
        else f"The clips have no labels. {remedy} To use another cache, set `cache`."
    )


def _make_class_notes(data: Dataset, plan: SplitPlan) -> list[str]:
    """Return notes on classes that are small, untested, untrained or probably misspelt."""
    names, counts = np.array(data.stratum_names), data.strata.sum(0).astype(int)
    is_present = np.array([[data.strata[rows].any(0) for rows in split] for split in plan.splits])
    is_tested, is_trained = is_present[:, 1].any(0), is_present.all(1).any(0)
    is_small = counts < MIN_RELIABLE_CLIPS
    sizes = [f"{name} ({count})" for name, count in zip(names, counts, strict=True)]
    templates = {
        "Too few clips for a reliable score: {}. Add more.": np.array(sizes)[is_small],
        "Without test clips: {}.": names[~is_tested],
        "Absent from the training set whenever tested, so never predicted: {}. Add other "
        "recordings.": names[is_tested & ~is_trained],
    }
    notes = [text.format(format_list(list(v), 10)) for text, v in templates.items() if len(v)]
    return notes + [
        f'Only one clip is "{name}".{hint}'
        for name in names[counts == 1][:10]
        if (hint := format_suggestion(name, names[~is_small]))
    ]
