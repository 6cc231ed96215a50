"""A cache as a torch `Dataset`, for users' own training loops."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from vidrift.cache import Cache, open_cache
from vidrift.errors import VidriftError, format_suggestion
from vidrift.files import PathLike

UNLABELLED = -100  # the default `ignore_index` of torch's cross-entropy


class CacheDataset(Dataset[tuple[Tensor, Tensor]]):
    """A map-style dataset of a cache's clips, which are read on demand.

    An item is a float32 tensor of shape (steps, channels[, h, w]) and a target. The target is an
    index into `classes`, -100 for an unlabelled clip, or for multi-label data a float 0/1 vector.

    Args:
        cache: A `Cache`, or its path.
        clip_ids: The clips to include, in order. The default is all complete clips.

    Attributes:
        classes: The class names of the entire cache, so that subsets number them identically.
        clips: Each item's `Clip`, with its `id`, `labels`, `group` and `split`.

    Raises:
        VidriftError: If a clip id is not in the cache.

    Example:
        >>> dataset = CacheDataset("features")
        >>> loader = torch.utils.data.DataLoader(dataset, 8, collate_fn=dataset.collate)
        >>> steps, lengths, targets = next(iter(loader))
        >>> steps.shape
        torch.Size([8, 12, 512])
    """

    def __init__(self, cache: Cache | PathLike, clip_ids: Sequence[str] | None = None) -> None:
        cache = open_cache(cache)
        clip_ids = list(cache if clip_ids is None else clip_ids)
        for clip_id in clip_ids:
            if clip_id not in cache:
                hint = format_suggestion(str(clip_id), cache)
                raise VidriftError(f'{cache.path} has no complete clip "{clip_id}".{hint}')
        self.clips = [cache.clips[clip_id] for clip_id in clip_ids]
        self.classes, self.multi_label = cache.manifest.classes, cache.manifest.multi_label
        self._sequences = cache.sequences(clip_ids)
        self._class_indices = {name: index for index, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        labels = self.clips[index].labels
        if self.multi_label:
            target = torch.tensor([float(name in labels) for name in self.classes])
        else:
            target = torch.tensor(self._class_indices[labels[0]] if labels else UNLABELLED)
        return torch.from_numpy(self._sequences[int(index)]), target

    @staticmethod
    def collate(items: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor, Tensor]:
        """Return zero-padded (batch, time, *step_shape) steps, (batch,) lengths, and targets."""
        clips, targets = zip(*items, strict=True)
        lengths = torch.tensor([len(clip) for clip in clips])
        return pad_sequence(list(clips), batch_first=True), lengths, torch.stack(targets)
