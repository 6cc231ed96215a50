"""Model repositories on the Hugging Face Hub or in a local directory, pinned to one revision.

Only configurations, vocabularies and weights are downloaded, never code.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from vidrift.backbones.weights import hash_weights
from vidrift.errors import VidriftError

CONFIG_FILES = ("config.json", "*processor_config.json")
TOKENIZER_FILES = (
    "tokenizer*.json", "special_tokens_map.json", "vocab.json", "merges.txt", "*.model",
)  # fmt: skip
# In order of preference. transformers and timm read the second kind with `weights_only=True`.
WEIGHTS_FILES = ("model*.safetensors*", "pytorch_model*.bin*")
REPOSITORY_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?")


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
        with _translate_hub_errors(name):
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

    def download_config(self) -> Path:
        """Return a directory with the model's and the processor's configuration."""
        return Path(self.name) if Path(self.name).is_absolute() else self._download(CONFIG_FILES)

    def download_model(self) -> Path:
        """Return a directory that also has the weights and the tokenizer."""
        if (directory := Path(self.name)).is_absolute():
            if _hash_directory(directory) != self.revision:
                raise VidriftError(
                    f"The model in {directory} has changed since the features were extracted. "
                    "Restore it, or extract again with this `backbone`."
                )
            return directory
        for pattern in WEIGHTS_FILES:
            directory = self._download([pattern], [*CONFIG_FILES, *TOKENIZER_FILES])
            if any(directory.glob(pattern)):
                return directory
        raise VidriftError(f"{self.name} has no PyTorch weights. Choose another `backbone`.")

    def _download(self, required: Sequence[str], optional: Sequence[str] = ()) -> Path:
        from huggingface_hub import snapshot_download
        from huggingface_hub.errors import LocalEntryNotFoundError

        options: Any = {"revision": self.revision, "allow_patterns": [*required, *optional]}
        with _translate_hub_errors(self.name):
            # Files that are present need neither the network nor a progress bar.
            with suppress(LocalEntryNotFoundError):
                directory = Path(snapshot_download(self.name, local_files_only=True, **options))
                if all(any(directory.glob(pattern)) for pattern in required):
                    return directory
            return Path(snapshot_download(self.name, **options))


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
def _translate_hub_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub client and its HTTP library raise different types
        raise VidriftError(
            f"Cannot download {name} from huggingface.co: {get_first_line(error)} Check the name "
            "in `backbone` and the connection. A gated model needs `hf auth login`."
        ) from error
