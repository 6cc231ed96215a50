// The types of the page's state, and of the documents that views.py sends. Only `tsc` reads this.

interface Span {
  start: number;
  end: number;
}

/** A label has a `source`, and a prediction has a `confidence`. */
interface LabelledSpan extends Span {
  label: string;
  source?: string;
  confidence?: number | null;
}

interface LabelClass {
  name: string;
  key: string;
  color_index: number;
  count: number;
  seconds: number;
}

interface Suggestion extends Span {
  item: number;
  held_out?: LabelledSpan[] | null;
  has_manual_labels?: boolean;
}

interface ChangedRow extends Span {
  kind: "added" | "changed" | "removed";
  name: string;
  old: { label: string; cells: Record<string, string> } | null;
  new: { label: string; cells: Record<string, string> } | null;
}

interface OutsideChange {
  id: string;
  file: string;
  error: string | null;
  counts: Record<string, number>;
  rows: ChangedRow[];
}

interface Project {
  project_version: string;
  label_version: number;
  name: string;
  task: "classification" | "segmentation";
  label_file: string;
  imported_file: string | null;
  is_file_current: boolean;
  write_error: string | null;
  outside_change: OutsideChange | null;
  item_count: number;
  failed_count: number;
  seconds: number;
  reviewed_count: number;
  reviewed_seconds: number;
  classes: LabelClass[];
  allows_overlap: boolean;
  can_undo: boolean;
  can_redo: boolean;
  blind_check: { is_active: boolean; draw: Suggestion | null; count: number; skipped_count: number };
  run: string | null;
  supports_text_search: boolean;
  has_focus: boolean;
}

interface Score {
  accuracy: number;
  low: number;
  high: number;
  chance: number;
  f1: number;
  span_count: number;
}

interface Status {
  project_version: string;
  label_version: number;
  prediction_version: number;
  is_training: boolean;
  is_indexing: boolean;
  progress: number;
  model_message: string;
  model_error: string | null;
  score: Score | null;
}

interface Item extends Span {
  label_version: number;
  prediction_version: number;
  index: number;
  name: string;
  labels: LabelledSpan[];
  predictions: LabelledSpan[];
  confidence: Uint8Array;
}

interface ItemSummary {
  index: number;
  name: string;
  seconds: number;
  reviewed: number;
  labels: string[];
}

interface Revision {
  id: number;
  description: string;
  created: string;
  item: number | null;
  name: string | null;
  time: number;
}

interface ExportJob {
  is_running?: boolean;
  error?: string | null;
  headings?: string[];
  totals?: (string | number)[][];
  total_row_count?: number;
  totals_file?: string | null;
  events_file?: string | null;
  run_directory?: string | null;
  score?: Score | null;
}

type Queue = "next" | "class" | "search" | "errors" | "run" | "audit";

interface Review {
  queue: Queue;
  target?: string;
  example?: Suggestion;
  batch: Suggestion[];
  current?: Suggestion | null;
  previous?: Suggestion | null;
  isLoading?: boolean;
  error?: string | null;
}

/** The states of the interaction. `interaction/modes.js` gives the keys of each. */
type Mode =
  | { name: "idle" | "clip" | "suggestion" | "dispute" | "draw" | "waiting" }
  | { name: "marking"; marks: Map<number, number> }
  | { name: "range" | "drawRange" | "prediction"; span: Span }
  | { name: "label" | "adjusting"; span: LabelledSpan }
  | { name: "dragging"; span: Span | LabelledSpan };

interface KeyInput {
  /** The start of the frame that was on display, or the playhead's time while paused. */
  time: number;
  /** The class whose key was pressed. */
  label: string;
}

interface Binding {
  /** A key as `keyboard.js` names it, or "class" for the key of any class. */
  key: string;
  /** What the key does. Without it, the footer omits the key. */
  hint?: string;
  /** Whether the review card has a button for it. */
  hasButton?: boolean;
  /** Later keys wait for a returned promise. */
  run: (input: KeyInput) => unknown;
}

interface State {
  project: Project;
  status: Status | null;
  item: Item;
  time: number;
  isPlaying: boolean;
  speed: number;
  view: Span;
  mode: Mode;
  review: Review | null;
  answers: LabelledSpan[];
  played: Span | null;
  isTyping: boolean;
  lastEdit: string;
  pendingCommandCount: number;
  saveError: string | null;
  isConnected: boolean;
}

interface Frame extends Span {
  strideEnd: number;
  jpeg: Blob;
}

interface Lane {
  top: number;
  height: number;
}

type Child = Node | string | false | 0 | null | undefined;
