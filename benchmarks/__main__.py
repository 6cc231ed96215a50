"""`make bench`: runs each benchmark in a separate process. Arguments select benchmarks by name.

`make bench ARGS=gpu` runs the tests, which use a GPU if available, then the GPU benchmarks.
"""

import sys

from benchmarks.measure import profile_command

BENCHMARKS = {
    "extraction": ["benchmarks.extraction"],
    "decoding": ["benchmarks.decoding"],
    "runtimes": ["benchmarks.runtimes"],
    "training": ["benchmarks.training"],
    "reservoir": ["benchmarks.reservoir"],
    "pic": ["benchmarks.pic_layer"],
    "commands": ["benchmarks.commands"],
    "prediction": ["benchmarks.prediction"],
    "scale": ["benchmarks.scale"],
    "segmentation": ["benchmarks.segmentation", "speed", "--epochs", "25"],
    "search": ["benchmarks.search"],
    "annotate": ["benchmarks.annotate"],
    "analysis": ["benchmarks.analysis"],
    "kills": ["benchmarks.kills"],
}
GPU_BENCHMARKS = {
    "tests": ["pytest", "-q", "-n", "auto", "--dist", "worksteal"],
    "extraction": ["benchmarks.extraction", "--device", "cuda"],
    "pic": ["benchmarks.pic_layer", "--device", "cuda"],
}

requested = sys.argv[1:]
if unknown := set(requested) - {*BENCHMARKS, "gpu"}:
    sys.exit(f"Unknown benchmark {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}, gpu.")
selected = (
    GPU_BENCHMARKS
    if "gpu" in requested
    else {name: BENCHMARKS[name] for name in requested or BENCHMARKS}
)
for name, arguments in selected.items():
    print(f"== {name}", flush=True)
    profile = profile_command([sys.executable, "-m", *arguments])
    print(f"{profile.stdout}Total: {profile}\n", flush=True)
