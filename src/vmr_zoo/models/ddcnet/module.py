"""DDCNet as a LightningModule: its sizes, its parts, and its two updates."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.utilities.types import LRSchedulerConfig
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.optim import Optimizer

from vmr_zoo.components.gaussian import SIGMAS, GaussianMaskGenerator, Proposals, gaussian_masks
from vmr_zoo.components.words import UNKNOWN
from vmr_zoo.errors import require, require_positive
from vmr_zoo.explanations import Reconstruction
from vmr_zoo.internals import allow_unused_parameters
from vmr_zoo.models.base import MomentModel, checked_terms
from vmr_zoo.models.ddcnet.losses import DDCNetLoss, DDCNetOutput
from vmr_zoo.models.ddcnet.names import SHORT_NAMES
from vmr_zoo.models.ddcnet.network import DDCNetInputs, DDCNetNetwork, Proposer
from vmr_zoo.models.ddcnet.reconstructor import ReconstructionRanker, Reconstructor
from vmr_zoo.models.ddcnet.similarity import GridRanker
from vmr_zoo.models.optimizers import ScheduledAdamW, run_progress
from vmr_zoo.parts import Part, build, is_a, part
from vmr_zoo.postprocessing import PostProcessor, Sorting
from vmr_zoo.postprocessing.answers import answers
from vmr_zoo.settings import is_part
from vmr_zoo.spans import iou, to_centre_width
from vmr_zoo.tokens import tokenize
from vmr_zoo.types import Batch, Prediction

OPTIMIZER = part(ScheduledAdamW, lr=4e-4, weight_decay=0.0)


class DDCNet(MomentModel):
    """Learns from (video, sentence) pairs alone: the best span is the one from which hidden words are best guessed.

    The defaults are the paper's method, at the sizes of its DDCNet* on ActivityNet Captions. `vmr_zoo.create_model`
    gives a recipe's settings instead.

    Args:
        video_dim: The width of a clip's features.
        text_dim: The width of stored text features, which are then read beside the words. 0 for none.
        hidden_dim: The width of every layer.
        proposals: The number of spans proposed for each query (K). The paper's plain DDCNet has 1.
        layers: The depth of the generator, and of the reconstructor's encoder and decoder.
        heads: Attention heads.
        max_width: The longest span, as a fraction of the video.
        sigmas: A span's width, in standard deviations of its mask.
        input_dropout: The dropout rate on the features.
        dropout: The dropout rate within the layers.
        layer: The class of the generator's video layers, such as `CIO`. By default a Transformer layer.
        inputs: It embeds the words, and projects both modalities.
        generator: It proposes spans, as masks. With `GridRanker` it may be None.
        reconstructor: It guesses hidden words under a mask. With another ranker than the paper's it may be None.
        ranker: It orders the spans. `SimilarityRanker` and `GridRanker` are the zoo's own.
        loss: It gives the paper's terms.
        alignment: `WindowAlignment` adds a term that trains the similarity of eq. 14. Not in the paper.
        guidance: `Guidance` adds a term that moves the proposals to where that is high. Not in the paper.
        self_training: `SelfTraining` trains that similarity on `GridRanker`'s own answers too. Not in the paper.
        postprocessor: By default it only sorts the spans.
        optimizer: `ScheduledAdamW`, or a class of `torch.optim`. Each half gets one.
        alternate: Update the two halves in turn (eqs. 18 and 19). False sums all losses (Table 5).
        gradient_clip: The largest gradient norm of an update. Lightning's own setting cannot serve two optimisers.
        short_names: Settings of those parts by a flat name, such as `lr` or `glove`.
    """

    supervised = False
    short_names = SHORT_NAMES
    inference_settings = ("ranker", "postprocessor", "guidance.level")  # `similarity_level` sets the last one too.

    def __init__(
        self,
        video_dim: int,
        text_dim: int = 0,
        hidden_dim: int = 256,
        *,
        proposals: int = 5,
        layers: int = 3,
        heads: int = 4,
        max_width: float = 1.0,
        sigmas: float = SIGMAS,
        input_dropout: float = 0.1,
        dropout: float = 0.1,
        layer: Part | None = None,
        inputs: Part = DDCNetInputs,
        generator: Part | None = GaussianMaskGenerator,
        reconstructor: Part | None = Reconstructor,
        ranker: Part = ReconstructionRanker,
        loss: Part = DDCNetLoss,
        alignment: Part | None = None,
        guidance: Part | None = None,
        self_training: Part | None = None,
        postprocessor: Part = Sorting,
        optimizer: Part = OPTIMIZER,
        alternate: bool = True,
        gradient_clip: float = 10.0,
        **short_names: Any,
    ) -> None:
        super().__init__(video_dim, text_dim)
        settings = self.save_settings()
        require_positive(video_dim=video_dim, hidden_dim=hidden_dim, proposals=proposals, layers=layers, heads=heads)
        require_positive(max_width=max_width, sigmas=sigmas, gradient_clip=gradient_clip)
        require(max_width <= 1, f"max_width is a fraction of the video, but is {max_width}.")
        require(
            bool(generator) or (is_a(settings.ranker, GridRanker) and not (reconstructor or settings.guidance)),
            "With no generator, the ranker must be GridRanker, and there can be no reconstructor and no guidance.",
        )
        require(
            bool(reconstructor) or not is_a(settings.ranker, ReconstructionRanker),
            "Ranking by reconstruction needs a reconstructor.",
        )
        require(
            not settings.self_training or is_a(settings.ranker, GridRanker),
            "self_training learns from the answers of GridRanker. Give that as the ranker.",
        )
        for name in ("alignment", "guidance"):
            require(
                settings[name] is None or is_part(settings[name]),
                f"This DDCNet has no {name} to take those settings. Give {name}_weight a value above 0.",
            )
        self.automatic_optimization = not (alternate and generator)
        self.sigmas, self.gradient_clip = sigmas, gradient_clip

        dim, shared = hidden_dim, {"depth": layers, "heads": heads, "dropout": dropout, "layer": settings.layer}
        widths = {"video_dim": video_dim, "text_dim": text_dim, "dim": dim}
        embedder = build(settings.inputs, nn.Module, {"input_dropout": input_dropout}, **widths)
        words, judge, proposer = embedder.embedding, None, None
        if reconstructor:
            sizes = {"dim": dim, "input_dim": embedder.aligner.dim, "words": words.size + 1}
            judge = build(settings.reconstructor, nn.Module, shared, **sizes)
        if generator:
            spans = {"proposals": proposals, "max_width": max_width, "sigmas": sigmas}
            masks = build(settings.generator, nn.Module, shared, dim=dim, **spans)
            proposer = Proposer(masks, video_dim, words.dim, text_dim, dim, input_dropout, bool(settings.guidance))
        self.network = DDCNetNetwork(embedder, judge, proposer)
        self.ranker = build(settings.ranker, max_width=max_width)
        self.loss = build(settings.loss, dim=dim, sigmas=sigmas)
        self.alignment = settings.alignment and build(settings.alignment)
        self.guidance = settings.guidance and build(settings.guidance)
        self.self_training = settings.self_training and build(settings.self_training)
        self.postprocessor = build(settings.postprocessor, PostProcessor)

        require(
            type(self.loss).forward is nn.Module.forward,
            "DDCNet has two objectives, so its loss has no `forward`. Extend reconstructor_terms or generator_terms.",
        )

        if not reconstructor:
            of_words = "loss.reconstruction_weight", "loss.intra_weight", "loss.intra_loss"
            self.warn_of_unused("DDCNet has no reconstructor", *of_words)
        if not generator:
            of_generator = "proposals", "layers", "heads", "sigmas", "dropout", "layer", "alternate"
            of_masks = "inter_weight", "inter_loss", "diversity_weight", "diversity_width", "overlap_allowance"
            self.warn_of_unused("DDCNet has no generator", *of_generator, *(f"loss.{name}" for name in of_masks))

    def outputs(self, batch: Batch, for_loss: bool = False) -> DDCNetOutput:
        encoded, proposals = self.network(batch)
        return DDCNetOutput(batch, encoded, proposals, self.network.reconstructor, self.ranker)

    def predict_from(self, output: DDCNetOutput, batch: Batch) -> Prediction:
        """A clip's saliency is J of eq. 14."""
        proposed = output.proposals and batch.in_seconds(output.proposals.relative_spans)
        ranked = self.ranker(output, batch, self.postprocessor)
        return replace(ranked, saliency=(1 + output.aligned.cosine) / 2, proposals=proposed)

    def clip_fit(self, batch: Batch) -> Tensor:
        return self.network.inputs(batch).aligned.cosine

    def losses_from(self, output: DDCNetOutput, batch: Batch) -> dict[str, Tensor]:
        return self.reconstructor_terms(output, batch) | (
            self.generator_terms(output, batch) if output.proposals else {}
        )

    def reconstructor_terms(self, output: DDCNetOutput, batch: Batch) -> dict[str, Tensor]:
        added = {"alignment": self.alignment(output, batch)} if self.alignment else {}
        if self.self_training and self.training:  # A validation loss must not grow with its weight.
            with self.evaluating():
                clean_fit = self.clip_fit(batch)
            added["self_training"] = self.self_training(output, batch, self.ranker, clean_fit)
        return checked_terms(self.loss.reconstructor_terms(output, batch)) | added

    def generator_terms(self, output: DDCNetOutput, batch: Batch) -> dict[str, Tensor]:
        added = {"guidance": self.guidance(output, batch)} if self.guidance else {}
        return checked_terms(self.loss.generator_terms(output, batch)) | added

    def optimised_parts(self) -> list[nn.Module]:
        if self.automatic_optimization:
            return [self]
        network, of_either = self.network, [self.ranker, self.loss, self.alignment, self.guidance, self.self_training]
        halves = [network.inputs, network.reconstructor], [network.proposer]
        return [nn.ModuleList(filter(None, [*half, *of_either])) for half in halves]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        allow_unused_parameters(self.trainer)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        if self.self_training:
            self.self_training.progress.fill_(run_progress(self.trainer, batch_idx))

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any] | None:
        """Update the reconstructor by eq. 18, and then the generator by eq. 19, each with the other frozen."""
        if self.automatic_optimization:
            return super().training_step(batch, batch_idx)
        batch = self.best_chunks(batch)
        if self.steps_are_compiled:  # A graph has one backward pass, so each update runs the generator.
            first, second = self._update(0, self._eq_18, batch), self._update(1, self._eq_19, batch)
        else:
            output = self.outputs(batch)
            proposals, output.proposals = output.proposals, _detached(output.proposals)
            first = self._update(0, partial(self.reconstructor_terms, output), batch)
            second = self._update(1, partial(self._second_terms, output, proposals), batch)
        return self.log_losses(*filter(None, [first, second]))

    def _second_terms(self, first: DDCNetOutput, proposals: Proposals, batch: Batch) -> dict[str, Tensor]:
        """A guided generator must be judged by the very similarity, with its dropout, that it has read."""
        encoded = _detached(first.encoded) if self.guidance else self.network.inputs(batch)
        return self.generator_terms(first.renewed(encoded, proposals), batch)

    def _eq_18(self, batch: Batch) -> dict[str, Tensor]:
        return self.reconstructor_terms(self.outputs(batch), batch)

    def _eq_19(self, batch: Batch) -> dict[str, Tensor]:
        return self.generator_terms(self.outputs(batch), batch)

    def _update(self, half: int, objective: Callable[[Batch], dict[str, Tensor]], batch: Batch) -> dict[str, Tensor]:
        with self.toggled_optimizer(optimizer := cast(list[LightningOptimizer], self.optimizers())[half]):
            terms = self.run(objective, batch)
            if any(x.requires_grad for x in terms.values()):  # This half may be frozen.
                optimizer.zero_grad()
                self.manual_backward(torch.stack(list(terms.values())).sum())
                optimizer.step()
                if self.steps_are_compiled:  # The next CUDA graph frees these gradients, and DDP would still read them.
                    optimizer.zero_grad()
                self._step_schedulers("step", self.trainer.lr_scheduler_configs[half : half + 1])
        return {name: x.detach().clone() for name, x in terms.items()}  # The next CUDA graph may write over them.

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        """Here, unlike in `training_step`, 16-mixed has unscaled the gradients."""
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        torch.nn.utils.clip_grad_norm_(parameters, self.gradient_clip)

    def on_train_epoch_end(self) -> None:
        if not self.automatic_optimization:
            self._step_schedulers("epoch", self.trainer.lr_scheduler_configs)

    def _step_schedulers(self, interval: str, configs: list[LRSchedulerConfig]) -> None:
        for config in (x for x in configs if x.interval == interval):
            monitor = getattr(config.scheduler, "monitor", None)
            if monitor is None or monitor in self.trainer.callback_metrics:
                self.lr_scheduler_step(config.scheduler, monitor and self.trainer.callback_metrics[monitor])

    def explain(
        self,
        video: ArrayLike | Tensor,
        text: str | ArrayLike | Tensor,
        duration: float,
        sentence: str = "",
        sentence_vector: ArrayLike | Tensor | None = None,
    ) -> Reconstruction:
        """`retrieve()`, with the masks and the guessed words, for `vmr_zoo.plots.plot_masks` and `plot_attention`."""
        require(
            (reconstructor := self.network.reconstructor) is not None, "This DDCNet has no reconstructor to explain."
        )
        with self.one_pass(video, text, duration, sentence, sentence_vector) as batch:
            prediction = self.predict_from(output := self.outputs(batch), batch)
            spans, cloze = batch.relative(prediction.spans[prediction.mask][None]), output.cloze
            if isinstance(self.ranker, GridRanker):
                (centres, widths), times = to_centre_width(spans).unbind(-1), batch.relative(batch.clip_spans).mean(-1)
                masks = gaussian_masks(centres, widths, times, batch.video_mask, self.sigmas)
            else:
                masks = output.proposals.masks[:, iou(spans[0, :, None], output.proposals.relative_spans).argmax(1)]
            vocabulary = list(self.network.inputs.embedding.vocabulary)
            guesses = reconstructor(cloze, masks)[0, ..., UNKNOWN + 1 :][..., : len(vocabulary)].argmax(-1)
            return Reconstruction(
                answers(batch, prediction)[0].moments,
                batch.clip_spans[0].cpu(),
                masks[0].cpu(),
                words=(tokenize(batch.sentences[0]) or [""])[: cloze.ids.shape[1]],
                hidden=cloze.hidden[0].tolist(),
                guesses=[[vocabulary[index] for index in row] for row in guesses.tolist()],
                attention=reconstructor.attention(cloze)[0].cpu(),
            )

    def check_query(self, sentence: str, has_features: bool) -> None:
        require(bool(sentence.strip()), "DDCNet reads the words themselves. Give the sentence as a string.")
        self.check_words(sentence, has_features)
        if self.text_dim and not has_features:
            remedy = "To use both, call retrieve(video, features, duration, sentence)."
            never_alone = getattr(self.network.inputs, "words_only_rate", None) == 0
            require(not never_alone, f"The model never read the words without their text features. {remedy}")
            warnings.warn(
                f"The model was trained with text features, and may do worse on the words alone. {remedy}",
                stacklevel=4,
            )


def _detached(x: Any) -> Any:
    """A tensor, or a named tuple of such."""
    return x.detach() if isinstance(x, Tensor) else type(x)(*map(_detached, x))
