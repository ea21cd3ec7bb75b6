"""One split of several data sets, and finding the zoo's data sets within any data loader."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

from torch.utils.data import ConcatDataset, Dataset, Subset

from vmr_zoo.data.dataset import MomentDataset
from vmr_zoo.data.samples import Preprocessing, in_common
from vmr_zoo.errors import require
from vmr_zoo.types import Annotation, Sample


def under_name(name: str, record: Annotation) -> Annotation:
    """With `NAME/` before its ids, since two data sets may both have a `v0`."""
    return replace(record, qid=f"{name}/{record.qid}", vid=f"{name}/{record.vid}")


@dataclass
class MixedDataset(Dataset[Sample]):
    """Its parts, one after another. It offers what a `MomentDataset` does of the whole split.

    Attributes:
        names: Each part's, which its ids begin with.
    """

    parts: Sequence[MomentDataset]
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, item: int | tuple[int, int]) -> Sample:
        part, index = self._places[item[0] if isinstance(item, tuple) else item]
        sample = self.parts[part][(index, item[1]) if isinstance(item, tuple) else index]
        return sample._replace(annotation=under_name(self.names[part], sample.annotation))

    @cached_property
    def _places(self) -> list[tuple[int, int]]:
        return [(number, index) for number, part in enumerate(self.parts) for index in range(len(part))]

    @cached_property
    def annotations(self) -> list[Annotation]:
        return [under_name(self.names[part], self.parts[part].annotations[index]) for part, index in self._places]

    @property
    def preprocessing(self) -> Preprocessing:
        named = zip(self.names, self.parts, strict=True)
        return in_common({f"{name} (data set {n})": x.preprocessing for n, (name, x) in enumerate(named, start=1)})

    @property
    def lengths(self) -> list[float]:
        return [x for part in self.parts for x in part.lengths]

    def batch_size(self, usual: int) -> int:
        return min(x.batch_size(usual) for x in self.parts)

    def epoch(self) -> Self:
        return replace(self, parts=[x.epoch() for x in self.parts])

    def untransformed(self) -> Self:
        return replace(self, parts=[x.untransformed() for x in self.parts])

    def subset(self, indices: Sequence[int]) -> Self:
        """In the order of the parts."""
        bounds = zip(self.parts, pairwise(accumulate(map(len, self.parts), initial=0)), strict=True)
        return replace(
            self, parts=[x.subset([n - low for n in indices if low <= n < high]) for x, (low, high) in bounds]
        )


SplitDataset = MomentDataset | MixedDataset


def dataset_of(loader: Any) -> SplitDataset | None:
    """That of a trainer's data loader, if it is the zoo's, or is made of the zoo's by `ConcatDataset` and `Subset`."""
    return _unwrapped(getattr(loader, "dataset", None))


def _unwrapped(dataset: Any) -> SplitDataset | None:
    if isinstance(dataset, Subset) and (whole := _unwrapped(dataset.dataset)):
        return whole.subset([int(x) % len(whole) for x in dataset.indices])
    if isinstance(dataset, ConcatDataset):
        found = [*map(_unwrapped, dataset.datasets)]
        parts = [part for x in found if x is not None for part in x.parts]
        return None if any(x is None for x in found) else MixedDataset(parts, [*_folders(parts)])
    return dataset if isinstance(dataset, MomentDataset | MixedDataset) else None


def _folders(parts: Sequence[MomentDataset]) -> Iterator[str]:
    return (str(x.video[0].path.parent) if x.video else "" for x in parts)


def require_one_loader(loaders: Any) -> None:
    several = loaders.values() if isinstance(loaders, dict) else loaders if isinstance(loaders, list | tuple) else ()
    require(
        not any(hasattr(x, "dataset") for x in several),
        "A model takes one data loader, and no list of them. For several data sets, give MomentDataModule([A, B]).",
    )
