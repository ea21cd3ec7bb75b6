"""A saved model: a folder with `config.json` and `model.safetensors`. It cannot resume training."""

import json
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from vmr_zoo.errors import InputError, require
from vmr_zoo.files import atomic, make_folder, read_json
from vmr_zoo.models.checkpoint import Stamp

CONFIG, WEIGHTS = FILES = "config.json", "model.safetensors"


class SavedModel(NamedTuple):
    stamp: Stamp
    settings: dict[str, Any]  # The constructor's arguments.
    vocabularies: dict[str, list[str]]  # By the name of each `WordEmbedding`.
    weights: dict[str, Tensor]

    def write(self, folder: Path) -> None:
        require(not folder.is_file() and not any(folder.glob("*")), f"{folder} is not empty. Name a new folder.")
        config: dict[str, Any] = {}
        self.stamp.write(config)
        config |= {"settings": self.settings, "vocabularies": self.vocabularies}
        text = json.dumps(config, indent=2, ensure_ascii=False, default=_plain)
        make_folder(folder)
        with atomic(folder / CONFIG) as config_draft, atomic(folder / WEIGHTS) as weights_draft:
            # Its `save_file` would make a file that only its owner can read.
            weights_draft.write_bytes(save({name: x.cpu().contiguous().clone() for name, x in self.weights.items()}))
            config_draft.write_text(text + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        for name in FILES:
            require((folder / name).is_file(), f"{folder} has no {name}. Give a saved model, or a .ckpt file.")
        config = read_json(folder / CONFIG)
        stamp = Stamp.read(config, folder / CONFIG)
        try:
            return cls(stamp, config["settings"], config["vocabularies"], load_file(folder / WEIGHTS))
        except (SafetensorError, KeyError) as error:
            raise InputError(f"The saved model {folder} is truncated or damaged: {error}") from None


def _plain(value: object) -> Any:
    require(isinstance(value, Path | np.generic), f"Cannot save the setting {value!r:.60}. Use plain values only.")
    return value.item() if isinstance(value, np.generic) else str(value)
