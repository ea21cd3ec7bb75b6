"""The short names that several models share. Each model's own table is beside its class."""

from typing import Any

from vmr_zoo.errors import require
from vmr_zoo.parts import is_a, parameters, part_class
from vmr_zoo.settings import Settings, under

OPTIMIZER_NAMES = under("optimizer", "lr", "weight_decay", "schedule", "warmup_steps")
POSTPROCESSOR_NAMES = {"nms_threshold": "postprocessor.threshold", **under("postprocessor", "top_k", "round_to")}
INPUT_NAMES = under("inputs", "vocabulary_size", "word_dim", "glove", "centre_video", "similarity_input")
CLIP_LOSS_NAMES = under(
    "loss",
    *("boundary_l1_weight", "boundary_iou_weight", "foreground_weight", "background_weight"),
    *("intra_weight", "inter_weight"),
)


def switched(settings: Settings, slot: str, wanted: Any, cls: type, otherwise: type | None) -> Settings:
    """The change of class, if one is needed, after which the part is a `cls` just when that is wanted."""
    if is_a(settings[slot], cls) == bool(wanted):
        return {}
    return {f"{slot}.class_path": cls if wanted else otherwise}


def temperature(value: float, settings: Settings) -> Settings:
    """That of both contrastive losses."""
    losses = {name: settings["loss"]["init_args"].get(name) for name in ("intra_loss", "inter_loss")}
    homes = [name for name, x in losses.items() if x and "temperature" in parameters(part_class(x))]
    require(bool(homes), "Neither intra_loss nor inter_loss takes a temperature.")
    return {f"loss.{name}.temperature": value for name in homes}
