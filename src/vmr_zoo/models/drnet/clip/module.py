"""DRNetCLIP as a LightningModule."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from vmr_zoo.components import CIO, TextConditionedDenoiser
from vmr_zoo.components.alignment import Aligned
from vmr_zoo.components.encoder import JointEncoder
from vmr_zoo.components.inputs import FeatureProjection
from vmr_zoo.components.span_lattice import LONGEST
from vmr_zoo.components.zero_shot import USUAL_LENGTH, Centring
from vmr_zoo.data.mixed import SplitDataset, dataset_of
from vmr_zoo.errors import require, require_positive
from vmr_zoo.models import names
from vmr_zoo.models.drnet.clip.adapter import CrossFittedAdapter, Presence, held_out
from vmr_zoo.models.drnet.clip.losses import DRNetCLIPLoss
from vmr_zoo.models.drnet.clip.network import DRNetCLIPNetwork, DRNetCLIPOutput, training_free_cues
from vmr_zoo.models.optimizers import ScheduledAdamW
from vmr_zoo.models.shared_space import VOTING, SharedSpaceModel
from vmr_zoo.parts import Part, build, part
from vmr_zoo.postprocessing import PostProcessor
from vmr_zoo.settings import under
from vmr_zoo.types import Annotation, Batch, Prediction

OPTIMIZER = part(ScheduledAdamW, lr=2e-3, weight_decay=0.05, schedule="cosine", warmup_steps=40)

log = logging.getLogger(__name__)


class DRNetCLIP(SharedSpaceModel):
    """DRNet for features that share a space. It starts with `SimilarityPlus`'s answers, and learns a correction.

    An adapter moves the sentence towards its moment and away from the batch's other videos. DRNet's denoiser and
    decoder read the words and the training-free cues, and correct each span's logit. The best moment's score is the
    chance, at even odds, that the video shows the sentence at all. None of this is in DRNet's paper, and the denoiser
    masks no clip, which gained nothing here.

    Args:
        video_dim: The width of a clip's features, with all streams joined.
        text_dim: The width of a word's features.
        hidden_dim: The network's width.
        sentence_dim: The width of the shared space, if it is not `text_dim`.
        length: How long a moment usually is, in seconds. No answer is more than 16 times as long.
        denoiser_layers: Layers in text-conditioned denoising.
        decoder_layers: Layers in the decoder.
        layer: The class of the denoiser's and the decoder's layers.
        kernels: The denoiser's dynamic kernels, and the head's width.
        feature_input: Let the network read the features of all streams too, as a second stream needs.
        cue_noise: The standard deviation of the noise on the cues in training.
        input_dropout: The dropout rate on the video and text features.
        dropout: The dropout rate within the layers.
        denoiser: `NoiseMask` puts DRNet's noise mask in front of the network.
        loss: It gives the weighted terms, from the network's output.
        postprocessor: It ranks the spans.
        optimizer: Its warm-up also keeps a run on few labels cautious.
        short_names: Settings of those parts by a flat name, such as `lr` or `top_k`.
    """

    short_names = under("loss", "inter_weight") | under("postprocessor", "top_k", "round_to") | names.OPTIMIZER_NAMES

    def __init__(
        self,
        video_dim: int,
        text_dim: int,
        hidden_dim: int = 64,
        *,
        sentence_dim: int | None = None,
        length: float = USUAL_LENGTH,
        denoiser_layers: int = 1,
        decoder_layers: int = 1,
        layer: Part = CIO,
        kernels: int = 32,
        feature_input: bool = False,
        cue_noise: float = 0.3,
        input_dropout: float = 0.8,
        dropout: float = 0.1,
        denoiser: Part | None = None,
        loss: Part = DRNetCLIPLoss,
        postprocessor: Part = VOTING,
        optimizer: Part = OPTIMIZER,
        **short_names: Any,
    ) -> None:
        super().__init__(video_dim, text_dim)
        settings = self.save_settings()
        require_positive(video_dim=video_dim, text_dim=text_dim, hidden_dim=hidden_dim, sentence_dim=sentence_dim)
        require_positive(length=length, kernels=kernels)
        self.length, layer = length, settings.layer
        dim, shared_dim = hidden_dim, sentence_dim or text_dim
        self.centring, self.adapter, self.presence = Centring(shared_dim), CrossFittedAdapter(shared_dim), Presence()
        self.network = DRNetCLIPNetwork(
            features=FeatureProjection(video_dim, dim, input_dropout) if feature_input else None,
            words=nn.Sequential(nn.LayerNorm(text_dim), nn.Dropout(input_dropout), nn.Linear(text_dim, dim)),
            denoiser=TextConditionedDenoiser(
                dim,
                denoiser_layers,
                layer,
                global_tokens=0,
                kernels=kernels,
                threshold=None,
                dropout=dropout,
            ),
            decoder=JointEncoder(dim, decoder_layers, layer, dropout),
            dim=dim,
            width=kernels,
            cue_noise=cue_noise,
        )
        self.loss = build(settings.loss, dim=dim)
        self.postprocessor = build(settings.postprocessor, PostProcessor)
        self.put_in_front(settings.denoiser)

    def embed(self, batch: Batch) -> Aligned:
        centred = super().embed(batch)
        return centred._replace(sentence=self.adapter(centred.sentence).mean(0))

    def video_scores(self, matches: Tensor, mask: Tensor) -> Tensor:
        return self.presence(super().video_scores(matches, mask))

    def outputs(self, batch: Batch, for_loss: bool = False) -> DRNetCLIPOutput:
        with torch.autocast(self.device.type, enabled=False):
            clips, sentence = super().embed(batch)
            sentences = self.adapter(sentence)
            unseen = held_out(batch) if for_loss else None
            served = sentences.mean(0) if unseen is None else (sentences.detach() * unseen[..., None]).sum(0)
            adapted = Aligned(clips, served)
            cues = training_free_cues(batch, adapted, sentence, self.length)
            if for_loss and self.training:
                scores = super().video_scores(torch.einsum("qd,vtd->qvt", served, clips), batch.video_mask)
                self.presence.observe(scores, batch.same_video)
        return DRNetCLIPOutput(sentences, unseen, adapted, cues.lattice, self.network(batch, cues))

    def predict_from(self, output: DRNetCLIPOutput, batch: Batch) -> Prediction:
        with torch.autocast(self.device.type, enabled=False):
            score = self.video_scores(output.adapted.products, batch.video_mask)
            prediction = self.ranked(batch, output.lattice, output.corrected.logits, score)
        return replace(prediction, saliency=output.corrected.foreground_logits)

    def prepare(self, records: Sequence[Annotation]) -> None:
        """Refuse many windows that are longer than any span it can give, and warn of a few."""
        super().prepare(records)
        longest, windows = LONGEST * self.length, [end - start for x in records for start, end in x.windows]
        if count := sum(x > longest for x in windows):
            message = (
                f"{count} of {len(windows)} training windows last over {longest:g} s, which no answer can. Set "
                "--model.length to the usual length of a moment."
            )
            require(count <= len(windows) / 20, message)
            log.warning(message)

    def adapt(self, dataset: SplitDataset) -> None:
        super().adapt(dataset)
        self.presence.forget()

    def on_train_start(self) -> None:
        super().on_train_start()
        if not (dataset := dataset_of(loader := self.trainer.train_dataloader)):
            return
        if not self.centring.fitted:
            self.fit_bank(dataset)
        if len({x.vid for x in dataset.annotations}) == 1 or getattr(loader, "batch_size", None) == 1:
            log.warning(
                "No training batch has a second video, so the model cannot learn to say that a video does not show a "
                "sentence. Its scores will not be calibrated."
            )
