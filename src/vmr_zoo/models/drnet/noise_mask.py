"""DRNet's denoiser as a plug-in for other networks: Table 4 of the paper."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from vmr_zoo.components import DenoiserPlugin, InputEmbedding
from vmr_zoo.components.denoiser import Denoised
from vmr_zoo.components.freezing import freeze
from vmr_zoo.errors import InputError, require
from vmr_zoo.imports import guarded
from vmr_zoo.io.checkpoints import StoredModel
from vmr_zoo.losses.localisation import foreground_loss
from vmr_zoo.losses.targets import clip_targets
from vmr_zoo.models.drnet.losses import DRNetLoss
from vmr_zoo.models.drnet.module import FRONT_NAMES, DRNet, build_denoiser, build_inputs
from vmr_zoo.models.loading import read_partly
from vmr_zoo.parts import Part, accepted, is_a, parameters, unpacked
from vmr_zoo.settings import WIDTHS, Settings, checked, completed, merged
from vmr_zoo.types import Batch

_WEIGHTS = ("mask_weight", "mask_background_weight")


class NoiseMask(DenoiserPlugin):
    """The front of a DRNet, up to its mask. It reads a `Batch`, so it can stand before a network of any width.

    The arguments after `frozen` are `DRNet`'s and `DRNetLoss`'s. One that is None is taken from the `checkpoint`, or
    else from the `defaults`, or else from those two classes.

    Args:
        video_dim: The width of a clip's features.
        text_dim: The width of a word's features. With 0 it embeds the words itself.
        checkpoint: A trained DRNet, as `vmr_zoo.load` takes it, whose settings and weights to copy and freeze.
            Without one, the mask trains with its network.
        defaults: The settings of the network that it stands before.
        frozen: Whether the weights are a DRNet's. It is set for you, in `settings`.

    Attributes:
        settings: The arguments that build this mask again. Keep them among the network's hyperparameters, and its
            checkpoint opens without the DRNet's.
    """

    short_names = {**FRONT_NAMES, "threshold": "denoiser.threshold"}  # noqa: RUF012

    def __init__(
        self,
        video_dim: int,
        text_dim: int,
        checkpoint: str | None = None,
        defaults: Mapping[str, Any] | None = None,
        frozen: bool = False,
        *,
        hidden_dim: int | None = None,
        denoiser_layers: int | None = None,
        kernels: int | None = None,
        input_dropout: float | None = None,
        dropout: float | None = None,
        layer: Part | None = None,
        inputs: Part | None = None,
        denoiser: Part | None = None,
        mask_weight: float | None = None,
        mask_background_weight: float | None = None,
        **short_names: Any,
    ) -> None:
        given = {name: x for name, x in locals().items() if name in _own_names() and x is not None}
        super().__init__()
        trained = _trained_drnet(checkpoint, video_dim, text_dim) if checkpoint else None
        with guarded(trained is not None):
            inherited = merged(NoiseMask, {}, _inherited(trained.settings if trained else defaults or {}))
        settings = checked(NoiseMask, _with_defaults(merged(NoiseMask, inherited, given, short_names)))
        require(settings["denoiser_layers"] > 0, "With denoiser_layers 0, a DRNet has no noise mask to give.")

        sized = settings | {"video_dim": video_dim, "text_dim": text_dim}
        self.embedding, self.denoiser = build_inputs(sized), build_denoiser(sized)
        self.checkpoint, self.frozen = checkpoint, frozen or trained is not None
        self.settings = settings | {"frozen": self.frozen}

        self._awaits_weights = self.frozen
        self.register_load_state_dict_post_hook(_weights_arrived)
        if trained:
            self.pseudo_labels = bool((source := trained.metadata.trained_on) and source.pseudo_labels)
            try:
                self.load_state_dict(trained.weights_of(self, "network."))
            except (KeyError, RuntimeError):
                raise InputError(f"The weights of {checkpoint} do not fit the settings given beside it.") from None
        if self.frozen:
            freeze(self)
        self.denoiser.fill.requires_grad_(False)  # The network blanks its own clips.

    def forward(self, batch: Batch) -> Denoised:
        """Multiply your clips by the result's `gate`, and give its `kept` to your `Prediction`."""
        require(not self._awaits_weights, "This frozen NoiseMask has no weights. Give it a DRNet's checkpoint.")
        if self.frozen:
            self.eval()  # Here, since Lightning warns of modules that are in this mode when training starts.
        embedded = self.embedding(batch)
        return self.denoiser(embedded.video, batch.video_mask, embedded.text, embedded.text_mask)

    def losses(self, batch: Batch, denoised: Denoised) -> dict[str, Tensor]:
        """The term to add to your own: the scores against the moment. A frozen mask has none."""
        if self.frozen:
            return {}
        weight, background_weight = self.settings["mask_weight"], self.settings["mask_background_weight"]
        foreground = clip_targets(batch).foreground
        return {"mask": weight * foreground_loss(denoised.logits, foreground, batch.video_mask, background_weight)}

    @classmethod
    def restored(cls, chosen: dict[str, Any], saved: dict[str, Any], fine_tuning: bool) -> dict[str, Any]:
        if chosen.get("checkpoint"):  # Unless a run starts afresh, that is the saved mask, with its own threshold.
            saved = {} if fine_tuning else {"denoiser": saved["denoiser"]}
        return merged(cls, saved, chosen)


def _own_names() -> list[str]:
    return [name for name, x in parameters(NoiseMask).items() if x.kind is x.KEYWORD_ONLY]


def _inherited(theirs: Mapping[str, Any]) -> Settings:
    """What another model's settings say of a mask. Of another class of inputs, it takes what applies."""
    offered = {**theirs, **unpacked(theirs.get("loss") or {})[1]}
    found = {name: x for name, x in offered.items() if name in (*_own_names(), *FRONT_NAMES)}
    if "inputs" in found and "head" not in theirs and not is_a(found["inputs"], InputEmbedding):
        found["inputs"] = accepted(InputEmbedding, unpacked(found["inputs"])[1])
    return found


def _with_defaults(settings: Settings) -> Settings:
    of_drnet = {name: x for name, x in settings.items() if name not in _WEIGHTS}
    complete = completed(DRNet, merged(DRNet, {}, of_drnet)) | completed(DRNetLoss, {})
    return {name: settings[name] if name in _WEIGHTS and name in settings else complete[name] for name in _own_names()}


def _weights_arrived(mask: NoiseMask, _: Any) -> None:
    mask._awaits_weights = False


def _trained_drnet(checkpoint: str, video_dim: int, text_dim: int) -> StoredModel:
    """It is not built, so its loss and its head may be classes that are not at hand."""
    cls, stored = read_partly(checkpoint, [*WIDTHS, *_own_names(), *FRONT_NAMES, "loss", "head"])
    require(issubclass(cls, DRNet), f"A NoiseMask needs a DRNet, but {checkpoint} holds a {cls.__name__}.")
    has_denoiser = any(name.startswith("network.denoiser.") for name in stored.weights)
    require(has_denoiser, f"The DRNet in {checkpoint} has no denoiser of its own to give.")
    video, text = stored.settings.get("video_dim", video_dim), stored.settings.get("text_dim", text_dim)
    require(
        (video, text) == (video_dim, text_dim),
        f"{checkpoint} was trained on video and text features of widths {video} and {text}, "
        f"but these have {video_dim} and {text_dim}.",
    )
    return stored
