"""The checkpoints of other code bases: reading one, and giving its weights our names."""

import logging
import re
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.serialization import get_safe_globals, safe_globals

from vmr_zoo.errors import InputError, require
from vmr_zoo.files import read_mapping

# The classes in which options are pickled. Neither is imported: an `OrderedDict` takes their items and attributes.
_STAND_INS = [(OrderedDict, "easydict.EasyDict"), (OrderedDict, "argparse.Namespace")]
_LFS_POINTER = b"version https://git-lfs"

log = logging.getLogger(__name__)


class Original(NamedTuple):
    """A checkpoint as Moment-DETR's code writes it, and so do the code bases that grew from that.

    Of CPL's, the nested options have dotted names, such as `model.name`.
    """

    path: Path
    options: dict[str, Any]
    weights: dict[str, Tensor]

    def option(self, name: str, kind: Any = int) -> Any:
        """One that the checkpoint must have, of this type."""
        require(name in self.options, f"The options of {self.path} lack {name}.")
        value = self.options[name]
        require(isinstance(value, kind), f"{self.path} has {name}={value!r:.60}, which is not a valid value.")
        return value

    def require_options(self, **supported: Any) -> None:
        """Refuse any other value of these options. One that is absent passes."""
        for name, value in supported.items():
            found = self.options.get(name, value)
            require(found == value, f"{self.path} has {name}={found!r:.60}, and only {value!r} can be converted.")


def read_original(path: str | PathLike[str]) -> Original:
    """Only tensors and plain values are ever unpickled. Options that the file lacks come from `opt.json` beside it."""
    path = Path(path).expanduser()
    require(path.is_file(), f"There is no checkpoint file at {path}.")
    checkpoint = _unpickled(path)
    foreign = f"{path} is not a checkpoint of Lighthouse, Moment-DETR, QD-DETR, CG-DETR, TR-DETR, UniVTG or CPL"
    require(isinstance(checkpoint, dict), f"{foreign}.")
    require("vmr_zoo" not in checkpoint, f"{path} is vmr-zoo's own checkpoint. It opens as it is, with no conversion.")
    weights = checkpoint.get("model", checkpoint.get("model_parameters"))
    require(_are_weights(weights), f"{foreign}: it has no weights under the key 'model' or 'model_parameters'.")
    for name, x in weights.items():
        require(bool(x.isfinite().all()), f"The weight {name:.80} of {path} is not finite: its training diverged.")

    if "model_parameters" in checkpoint:
        require(isinstance(checkpoint.get("config"), dict), f"{foreign}: it has no options under the key 'config'.")
        options = _dotted(checkpoint["config"])
    elif "opt" in checkpoint:
        stored = checkpoint["opt"]
        options = getattr(stored, "__dict__", {}) | (stored if isinstance(stored, dict) else {})
    else:
        require((beside := path.with_name("opt.json")).is_file(), f"{path} holds no options, and {beside} is missing.")
        options = read_mapping(beside)
        if isinstance(options.get("v_feat_dim"), int) and "use_tef" not in options:
            options["v_feat_dim"] += 2  # That file is written before the columns of time are counted.
    return Original(path, dict(options), {re.sub(r"^(module\.)+", "", name): x for name, x in weights.items()})


def load_renamed(model: nn.Module, original: Original, renames: Mapping[str, str], unused: Mapping[str, str]) -> None:
    """Fill every weight of `model` from the original, or refuse.

    Args:
        renames: Regular expressions with their replacements. Each is applied to what those before it have made.
        unused: Regular expressions, searched for in the original's names, of weights that its code stores and
            never uses. Each has the reason, which the user is told.
    """
    names = list(original.weights)
    for pattern, reason in unused.items():
        if left_out := [name for name in names if re.search(pattern, name)]:
            log.info(f"Left out {_some(left_out, 1)}: {reason.rstrip('.')}.")
            names = [name for name in names if name not in left_out]

    ours, sources = model.state_dict(), dict[str, str]()
    problem = f"{original.path} does not fit the {type(model).__name__} that its options describe"
    for name in names:
        renamed = name
        for pattern, replacement in renames.items():
            renamed = re.sub(pattern, replacement, renamed)
        require(renamed not in sources, f"{problem}: {sources.get(renamed)} and {name} are both its {renamed}.")
        sources[renamed] = name
    extra, missing = [sources[x] for x in sources if x not in ours], [x for x in ours if x not in sources]
    require(not extra, f"{problem}: there is no place for {_some(extra)}.")
    require(not missing, f"{problem}: it has nothing for {_some(missing)}.")
    for renamed, name in sources.items():
        found, wanted = tuple(original.weights[name].shape), tuple(ours[renamed].shape)
        require(found == wanted, f"{problem}: {name} has the shape {found}, not {wanted}.")
    model.load_state_dict({renamed: original.weights[name] for renamed, name in sources.items()})


def _unpickled(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    require(start != _LFS_POINTER, f"{path} is a Git LFS pointer. Run `git lfs pull` to get the checkpoint.")
    try:
        # On its exit, `safe_globals` would also remove what the caller had allowed.
        with safe_globals([x for x in _STAND_INS if x not in get_safe_globals()]), path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle raises errors of nearly any class.
        if named := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise InputError(
                f"{path} asks for {named[1]:.80}, and vmr-zoo unpickles nothing but tensors and plain values."
            ) from None
        raise InputError(f"Cannot read {path}: it is truncated, or is not a checkpoint.") from None


def _dotted(options: dict[Any, Any], levels: int = 3) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, x in options.items():
        below = _dotted(x, levels - 1) if levels and isinstance(x, dict) else {}
        flat |= {str(name): x} | {f"{name}.{key}": value for key, value in below.items()}
    return flat


def _are_weights(found: Any) -> bool:
    return (
        isinstance(found, dict)
        and bool(found)
        and all(isinstance(name, str) and isinstance(x, Tensor) for name, x in found.items())
        and all(x.layout == torch.strided and not (x.is_meta or x.is_quantized) for x in found.values())
    )


def _some(names: Iterable[str], shown: int = 3) -> str:
    names = list(names)
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")
