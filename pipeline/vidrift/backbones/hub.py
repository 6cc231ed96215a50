"""Model repositories on the Hugging Face Hub or in a local directory, pinned to one revision.

Only configurations, vocabularies and weights are downloaded, never code.
"""

import fnmatch
import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from vidrift.backbones.weights import hash_weights
from vidrift.errors import VidriftError, format_list
from vidrift.files import read_json
from vidrift.schema import get_field, locate_errors

PROCESSOR_FILES = "*processor_config.json"
CONFIG_FILES = ("config.json", PROCESSOR_FILES)
TOKENIZER_FILES = (
    "tokenizer*.json", "special_tokens_map.json", "vocab.json", "merges.txt", "*.model",
)  # fmt: skip
VOCABULARY_FILES = ("tokenizer.json", "vocab.json", "*.model")  # a tokenizer has one of them
TEXT_MODEL_TYPES = ("clip", "siglip", "xclip")  # their text and image embeddings are comparable
# In order of preference. transformers and timm read the second kind with `weights_only=True`.
WEIGHTS_FILES = ("model*.safetensors*", "pytorch_model*.bin*")
REPOSITORY_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?")
MAX_TIMEOUT_SECONDS = 86_400  # the HTTP library raises OverflowError above 24 days
REMEDY = "Delete it, so that it is downloaded again."


def configure_hub_client() -> None:
    """Disable the hub client's telemetry, and cap the timeouts that its environment sets."""
    from huggingface_hub import constants

    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # its native downloader reads the environment
    constants.HF_HUB_DISABLE_TELEMETRY = True
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_TIMEOUT_SECONDS)


class Repository(NamedTuple):
    """`name` is ORG/NAME with a commit hash, or an absolute path with a digest of its files."""

    name: str
    revision: str

    @classmethod
    def resolve(cls, reference: str) -> Self:
        """Pin "ORG/NAME[@REVISION]" or a directory. A downloaded revision takes precedence."""
        if reference.startswith((".", "~")) or Path(reference).is_absolute():
            directory = Path(reference).expanduser().resolve()
            return cls(str(directory), _hash_directory(directory))
        if not (match := REPOSITORY_NAME.fullmatch(reference)):
            raise VidriftError(
                f'`backbone` names the model "{reference}". Expected ORG/NAME, ORG/NAME@REVISION, '
                "or a directory that starts with ./ or /."
            )
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        name, revision = match.groups()
        with _access_hub(name):
            path = try_to_load_from_cache(name, "config.json", revision=revision)
            if not isinstance(path, str):
                path = hf_hub_download(name, "config.json", revision=revision)
        return cls(name, Path(path).parent.name)

    @classmethod
    def parse(cls, weights: str) -> Self:
        """Return the repository that a recipe's `weights` name."""
        name, _, revision = weights.rpartition("@")
        return cls(name, revision)

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}"

    def download_config(self, has_processor: bool = True) -> Path:
        """Return a directory with the model's and any processor's configuration."""
        if Path(self.name).is_absolute():
            return Path(self.name)
        directory = self._find_snapshot()
        if directory and (not has_processor or any(directory.glob(PROCESSOR_FILES))):
            return directory
        with _access_hub(self.name):
            return self._download(CONFIG_FILES)

    def download_model(self) -> Path:
        """Return a directory that also has the weights and the tokenizer."""
        if (directory := Path(self.name)).is_absolute():
            if _hash_directory(directory) != self.revision:
                raise VidriftError(
                    f"The model in {directory} has changed since the features were extracted. "
                    "Restore it, or extract again with this `backbone`."
                )
            return directory
        snapshot = self._find_snapshot()
        missing = _list_missing_files(snapshot) if snapshot else ["the weights"]
        if snapshot and not missing:
            return snapshot
        from huggingface_hub import list_repo_files

        with _access_hub(f"{format_list(missing, 3)} of {self.name}"):
            # Unlike a download, this raises without a connection even if a snapshot exists.
            names = list_repo_files(self.name, revision=self.revision)
            for pattern in WEIGHTS_FILES:
                if fnmatch.filter(names, pattern):
                    return self._download([pattern, *CONFIG_FILES, *TOKENIZER_FILES])
        raise VidriftError(f"{self.name} has no PyTorch weights. Choose another `backbone`.")

    def _find_snapshot(self) -> Path | None:
        """Return the directory of the files that are already downloaded, without a request."""
        from huggingface_hub import try_to_load_from_cache

        path = try_to_load_from_cache(self.name, "config.json", revision=self.revision)
        return Path(path).parent if isinstance(path, str) else None

    def _download(self, patterns: Sequence[str]) -> Path:
        from huggingface_hub import snapshot_download

        return Path(
            snapshot_download(self.name, revision=self.revision, allow_patterns=[*patterns])
        )


def has_tokenizer(directory: Path) -> bool:
    return any(any(directory.glob(pattern)) for pattern in VOCABULARY_FILES)


def _list_missing_files(directory: Path) -> list[str]:
    """Return what a snapshot lacks, as after an interrupted download or another program's."""
    weights = (list(directory.glob(pattern)) for pattern in WEIGHTS_FILES)
    paths = next(filter(None, weights), [])
    indexes = [path for path in paths if path.name.endswith(".index.json")]
    missing = []
    for index in indexes:
        stored = read_json(index, REMEDY)
        with locate_errors(index, REMEDY):
            shards = set(map(str, get_field(stored, "weight_map", dict).values()))
        missing += sorted(shards - {path.name for path in paths})
    if not indexes and all("-of-" in path.name for path in paths):
        missing.append("the weights")
    config = read_json(directory / "config.json", REMEDY)
    has_text_encoder = isinstance(config, dict) and config.get("model_type") in TEXT_MODEL_TYPES
    if has_text_encoder and not has_tokenizer(directory):
        missing.append("the tokenizer")
    return missing


def _hash_directory(directory: Path) -> str:
    if not (directory / "config.json").is_file():
        raise VidriftError(
            f"{directory} has no config.json. `backbone` must name a directory that "
            "save_pretrained() wrote."
        )
    patterns = (*CONFIG_FILES, *TOKENIZER_FILES, *WEIGHTS_FILES)
    digests = {path.name: hash_weights(path) for p in patterns for path in directory.glob(p)}
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()[:40]


def get_first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


@contextmanager
def _access_hub(name: str) -> Iterator[None]:
    """Configure the hub client, and raise its errors as VidriftError."""
    configure_hub_client()
    try:
        yield
    except Exception as error:  # the hub client and its HTTP library raise different types
        raise VidriftError(
            f"Cannot download {name} from huggingface.co: {get_first_line(error)} Check the name "
            "in `backbone` and the connection. A gated model needs `hf auth login`."
        ) from error
