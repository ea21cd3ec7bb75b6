"""What one data set and a mixture of several have in common: a trainer's hooks, and the data loaders."""

import math
import multiprocessing
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, DistributedSampler, WeightedRandomSampler

from vmr_zoo.data.dataset import MomentDataset
from vmr_zoo.data.loader import PrefetchingLoader, SeedingSampler
from vmr_zoo.data.mixed import SplitDataset
from vmr_zoo.data.samples import Needs, collate
from vmr_zoo.data.transforms import is_ours
from vmr_zoo.errors import require, require_positive
from vmr_zoo.internals import epochs_done
from vmr_zoo.parts import parameters
from vmr_zoo.types import Batch, Sample

_STAGE_SPLITS = {"fit": ("train", "val"), "validate": ("val",), "test": ("test",), "predict": ("test",)}


class BaseDataModule(LightningDataModule):
    """`MomentDataModule` explains the arguments and the attributes."""

    needs: Needs
    weights: list[float] | None = None

    def __new__(cls, root: Any = None, *arguments: Any, **settings: Any) -> Any:
        """A list of roots gives a `Mixture`, which holds a DataModule of this class for each."""
        # A subclass may take something else first.
        if not (isinstance(root, list | tuple) and next(iter(parameters(cls))) == "root"):
            return super().__new__(cls)
        from vmr_zoo.data.mixture import Mixture

        require(not arguments, "With several roots, give the other arguments by name.")
        return Mixture(cls, root, settings)

    def __init__(self, batch_size: int, num_workers: int, min_batches: int | None, prefetch: bool | None) -> None:
        super().__init__()
        require(batch_size > 0, f"batch_size must be positive, but is {batch_size}.")
        require(num_workers >= 0, f"num_workers must not be negative, but is {num_workers}.")
        require_positive(min_batches=min_batches)
        self.batch_size, self.num_workers, self.needs = batch_size, num_workers, Needs()
        self.min_batches, self.prefetch = min_batches, prefetch
        self.seed = self._first_epoch = 0

    def dataset(self, split: str) -> SplitDataset:
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        if self.trainer:
            self.needs = getattr(self.trainer.lightning_module, "needs", self.needs)
        if stage == "fit":
            self.needs = self.needs._replace(
                trained=None, whole_up_to=math.inf if self.needs.whole_up_to == math.inf else 0
            )
        if stage == "fit" and self.trainer:
            self._first_epoch = epochs_done(self.trainer)
            self.seed = self.trainer.strategy.broadcast(int(torch.randint(2**31, ())))
        for split in self.splits(stage):
            self.dataset(split)

    @staticmethod
    def splits(stage: str) -> tuple[str, ...]:
        """The splits that "fit", "validate", "test" or "predict" reads."""
        return _STAGE_SPLITS[stage]

    def state_dict(self) -> dict[str, int]:
        return {"seed": self.seed, "epoch": epochs_done(self.trainer) if self.trainer else 0}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.seed, self._first_epoch = state_dict["seed"], state_dict["epoch"]

    def train_dataloader(self) -> DataLoader[Sample]:
        return self._loader("train")

    def val_dataloader(self) -> DataLoader[Sample]:
        return self._loader("val")

    def test_dataloader(self) -> DataLoader[Sample]:
        return self._loader("test")

    def predict_dataloader(self) -> DataLoader[Sample]:
        return self._loader("test")

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        """Lightning would wait for each copy, unless a batch is a bare tensor."""
        return batch.to(device, non_blocking=device.type == "cuda")

    def _loader(self, split: str) -> DataLoader[Sample]:
        if self.trainer and self.trainer.state.fn in ("validate", "test", "predict"):
            # A checkpoint may have been restored since `setup`.
            self.needs = getattr(self.trainer.lightning_module, "needs", self.needs)
        dataset = self.dataset(split).epoch()
        if self.num_workers and split != "test" and multiprocessing.get_start_method() == "fork":
            for part in dataset.parts:
                part.preload()  # Workers share only what is there when they start.
        trainer, sampler = self.trainer, self._sampler(dataset, split)
        size = self.batch_size if split == "train" else dataset.batch_size(self.batch_size)
        if split == "train" and self.min_batches:
            size = min(size, max(len(sampler or dataset) // self.min_batches, 2))  # A contrast takes two queries.
        return self._loader_class(dataset)(
            dataset,
            batch_size=size,
            shuffle=split == "train" and sampler is None,
            sampler=sampler,
            generator=torch.Generator() if self.trainer else None,  # Or it would draw on the model's random numbers.
            num_workers=self.num_workers,
            collate_fn=collate,
            pin_memory=trainer.strategy.root_device.type == "cuda" if trainer else torch.cuda.is_available(),
            persistent_workers=self.num_workers > 0,
        )

    def _sampler(self, dataset: SplitDataset, split: str) -> DistributedSampler[Any] | WeightedRandomSampler | None:
        sizes, weights = [*map(len, dataset.parts)], self.weights if split == "train" else None
        if not (trainer := self.trainer):
            chances = [x / size for x, size in zip(weights or (), sizes, strict=False) for _ in range(size)]
            return WeightedRandomSampler(chances, len(dataset)) if chances else None
        if split != "train" and trainer.world_size == 1:
            return None
        where = dataset, trainer.world_size, trainer.global_rank, split == "train", self.seed
        is_plain = not (weights or any(x.crops or x.transforms for x in dataset.parts))
        sampler = DistributedSampler[Any](*where) if is_plain else SeedingSampler(*where, sizes=sizes, weights=weights)
        sampler.set_epoch(self._first_epoch)  # Workers start to fetch before Lightning has restored the epoch.
        return sampler

    def _loader_class(self, dataset: SplitDataset) -> Callable[..., DataLoader[Sample]]:
        if not (trainer := self.trainer) or trainer.state.stage is None:  # The loader is not for a running trainer.
            return DataLoader
        device = trainer.strategy.root_device
        # Without the zoo's sampler a crop has no seed, and a user's code may draw global random numbers.
        is_zoos = all(type(x) is MomentDataset and all(map(is_ours, x.transforms)) for x in dataset.parts)
        is_seeded = is_zoos and not trainer.overfit_batches  # type: ignore[attr-defined]
        if not (is_seeded and (device.type != "cpu" if self.prefetch is None else self.prefetch)):
            return DataLoader
        # A user's own hooks expect the batch on the host.
        hooks = {type(x).on_before_batch_transfer for x in (self, trainer.lightning_module)}
        is_usual = type(self).transfer_batch_to_device is BaseDataModule.transfer_batch_to_device
        may_move = is_usual and hooks == {LightningDataModule.on_before_batch_transfer}
        return partial(PrefetchingLoader, device=device if may_move else None)
