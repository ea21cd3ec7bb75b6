"""How a run goes on from the `fit` that wrote its checkpoint, and what it must say where the two differ."""

import logging
from hashlib import sha256
from typing import Any

from jsonargparse import Namespace
from torch import Tensor

from vmr_zoo.data.checks import listed
from vmr_zoo.data.provenance import digest
from vmr_zoo.errors import require
from vmr_zoo.training import runs
from vmr_zoo.training.callbacks.record import Fingerprints
from vmr_zoo.training.restoring import StartingPoint

# Settings that a resumed run may change, and that change its result.
_OF_TRAINING = (
    *(
        "monitor",
        "data.batch_size",
        "data.min_batches",
        "data.max_clips",
        "data.crop",
        "data.transforms",
        "data.weights",
        "data.clip_seconds",
        "trainer.accumulate_grad_batches",
    ),
    *("trainer.gradient_clip_val", "trainer.limit_train_batches", "trainer.devices", "trainer.num_nodes"),
)

log = logging.getLogger(__name__)


def check_seed(start: StartingPoint, seed: object) -> None:
    """For a seed that the user gave."""
    if start.training and not start.fine_tuning and (theirs := start.training["settings"]["seed_everything"]) != seed:
        log.warning(f"{start.path} was trained with the seed {theirs}, so it counts as that seed and not as {seed}.")


def check_resumable(start: StartingPoint, settings: Namespace) -> None:
    """Refuse a finished run, and make the config say how this one began."""
    require(
        start.stored.is_checkpoint, f"{start.path} has no optimiser state to resume. Fine-tune it with --init_from."
    )
    done = start.stored.content["loops"]["fit_loop"]["epoch_progress"]["current"]["processed"]
    max_epochs = settings.trainer.max_epochs
    require(
        # A run that was stopped just after its last epoch has still to be marked as finished.
        max_epochs is None or not 0 <= max_epochs <= done or (max_epochs == done and start.is_unfinished),
        f"{start.path} has done {done} epochs. To train on, raise --trainer.max_epochs above that.",
    )
    if start.training:
        for name in ("seed_everything", "init_from"):
            settings[name] = start.training["settings"][name]
        frozen = start.training["settings"].get("freeze")
        require(
            settings.freeze in (None, frozen or []),
            f"{start.path} was trained with --freeze '{listed(frozen or [])}', which a resumed run keeps. Leave out "
            "--freeze, or start a new run with --init_from.",
        )
        settings.freeze = frozen
        for name in ("optimizer", "lr_scheduler"):
            theirs = start.training["settings"].get(name)
            require(
                settings.get(f"{name}.class_path") == theirs,
                f"{start.path} holds the state of another {name}. "
                + (f"Give --{name} {theirs} with its settings." if theirs else f"Leave out --{name}."),
            )
        for name, theirs in start.training["settings"].items():
            if name.startswith(("optimizer.", "lr_scheduler.")) and isinstance(theirs, int | float):
                here = settings.get(name.replace(".", ".init_args.", 1), theirs)
                require(
                    here == theirs,
                    f"{start.path} holds a state with {name}={theirs}, which would replace {here}. Give "
                    f"--{name} {theirs}, or start a new optimiser with --init_from.",
                )


def validated_on(start: StartingPoint, now: Fingerprints) -> bool:
    """Whether its best score is comparable with those on this validation split."""
    for kind, what in {"annotations": "queries", "features": "features"}.items():
        if start.training and start.training[kind]["val"] not in (None, getattr(now, kind)["val"]):
            log.warning(f"{start.path} was validated on other {what}. To fine-tune, use --init_from.")
            return False
    return True


def check_scoring(start: StartingPoint, now: Fingerprints) -> None:
    """Warn of a score by other code than that of training, or on the split that chose the checkpoint."""
    if not start.training:
        return
    if runs.training_hashes(start.training)["code"] not in (None, now.code["source"]):
        theirs, ours = start.training["code"]["modules"], now.code["modules"]
        how = f"of {listed(theirs)}, and this run has {listed(ours)}" if theirs != ours else "that has changed since"
        log.warning(f"{start.path} was trained with source {how}.")
    if start.training["annotations"]["val"] == now.annotations.get("test"):
        log.warning(f"{start.path} was validated on this test split. A checkpoint chosen there scores too high.")


def initial_weights(start: StartingPoint) -> str | None:
    """A hash of those that fine-tuning began with: a path may hold other weights tomorrow."""
    if not start.fine_tuning:
        return (start.training or {}).get("initial_weights")
    tensors = {name: x for name, x in start.stored.weights.items() if isinstance(x, Tensor)}
    return digest({name: sha256(tensors[name].float().numpy().tobytes()).hexdigest() for name in sorted(tensors)})


def history_of(start: StartingPoint, now: Fingerprints, settings: dict[str, Any]) -> str | None:
    """A hash of any other data, code and settings that a resumed run began with. It gives the run its own row."""
    if not start.training:
        return None
    before, after = runs.training_hashes(start.training), runs.training_hashes(now._asdict())
    if before["code"] not in (None, after["code"]):
        log.warning(f"The model's source has changed since {start.path} was written.")
    theirs = start.training["settings"]
    changed = {name: theirs[name] for name in _OF_TRAINING if name in theirs and theirs[name] != settings.get(name)}
    if changed:
        changes = ", ".join(f"{name}={x} (here {settings.get(name)})" for name, x in changed.items())
        log.warning(f"{start.path} was trained with {changes}, so this run mixes two settings.")
    is_cosine = "cosine" in (settings.get("model.optimizer.schedule"), settings.get("model.schedule"))
    if is_cosine and theirs["trainer.max_epochs"] != settings["trainer.max_epochs"]:
        changed["trainer.max_epochs"] = theirs["trainer.max_epochs"]  # Its learning rate fell sooner, or later.
    earlier = start.training.get("history")
    return earlier if before == after and not changed else digest([earlier, before, changed])
