"""The four models from checkpoints of their authors' code, or of Lighthouse, which keeps the authors' names."""

from typing import Any, NamedTuple

from vmr_zoo.io.original_inputs import has_raw_text
from vmr_zoo.io.originals import Original, load_renamed
from vmr_zoo.models.detr.base import DETRModel
from vmr_zoo.models.detr.cg_detr import CGDETR
from vmr_zoo.models.detr.moment_detr import MomentDETR
from vmr_zoo.models.detr.qd_detr import QDDETR
from vmr_zoo.models.detr.tr_detr import TRDETR

_UNMATCHED = {"background_weight": "eos_coef"}  # TR-DETR has that option too, and its focal loss ignores it.


class _Kind(NamedTuple):
    """Settings are given as our name and theirs. The sizes must be there; the rest matter to fine-tuning alone."""

    model: type[DETRModel]
    own_weight: str  # A weight that the kinds after it lack.
    renames: dict[str, str]
    sizes: dict[str, str] = {}  # noqa: RUF012
    training: dict[str, str] = _UNMATCHED


_SIZES = {
    "hidden_dim": "hidden_dim",
    "encoder_layers": "enc_layers",
    "decoder_layers": "dec_layers",
    "heads": "nheads",
    "feedforward_dim": "dim_feedforward",
    "queries": "num_queries",
    "projection_layers": "n_input_proj",
}
_TRAINING = {
    "input_dropout": "input_dropout",
    "dropout": "dropout",
    "span_l1_weight": "span_loss_coef",
    "span_iou_weight": "giou_loss_coef",
    "foreground_weight": "label_loss_coef",
    "saliency_weight": "lw_saliency",
    "margin": "saliency_margin",
    "lr": "lr",
    "weight_decay": "wd",
}

_SHARED = {
    r"^input_vid_proj": "inputs.video",
    r"^input_txt_proj": "inputs.text",
    r"LayerNorm": "0",
    r"net\.1": "2",
    r"^transformer\.t2v_encoder": "network.cross_encoder",
    r"^transformer\.": "network.",
    r"^query_embed\.weight": "network.decoder.queries",
    r"^class_embed": "network.decoder.class_head",
    r"^span_embed": "network.decoder.span_head",
    r"(?<=decoder\.)(\w+)\.layers\.2": r"\1.4",  # In our MLPs, each ReLU has a number too.
    r"(?<=decoder\.)(\w+)\.layers\.1": r"\1.2",
    r"(?<=decoder\.)(\w+)\.layers\.0": r"\1.0",
    r"(decoder\.layers\.\d+)\.self_attn": r"\1.among_queries",
    r"(decoder\.layers\.\d+)\.norm1": r"\1.after_queries.norm",
    r"(decoder\.layers\.\d+)\.norm2": r"\1.after_memory.norm",
    r"multihead_attn|cross_attn": "to_memory",
    r"encoder\.layers": "encoder",
    r"self_attn": "attention",
    r"in_proj_": "inputs.",
    r"out_proj": "output",
    r"norm1": "after_attention.norm",
    r"norm[23]": "after_feedforward.norm",
    r"linear1": "feedforward.up",
    r"linear2": "feedforward.down",
    r"activation": "feedforward.activation",
}
_ANCHORS = {
    r"ca_qpos_proj": "first_place",
    r"ca_qpos_sine_proj": "cross.query_sine",
    r"\bsa_": "own.",
    r"\bca_": "cross.",
    r"qcontent_proj": "query",
    r"qpos_proj": "query_place",
    r"kcontent_proj": "key",
    r"kpos_proj": "key_place",
    r"\bv_proj": "value",
    r"ref_point_head": "place",
    r"ref_anchor_head": "width",
    r"query_scale": "scale",
    r"bbox_embed": "refine",
}
_TOKEN = {
    r"^saliency_proj1": "network.saliency_head.clips",
    r"^saliency_proj2": "network.saliency_head.token",
    r"^global_rep_pos": "network.token_position",
}
_TR = {
    r"^saliency_proj1": "network.saliency_head",
    r"^gru_extractor\.gru": "network.moment_reader",
    r"^fuser\.\w+": "network.fusion",
    r"w4C": "clip_weight",
    r"w4Q": "word_weight",
    r"w4mlu": "pair_weight",
    r"weighted_pool\.weight": "pooling",
    r"cqa_linear\.conv1d": "mix",
    r"conv1d\.conv1d": "with_sentence",
}
_CG = {
    r"^global_rep_token": "network.prompts",
    r"^token_type_embeddings\.weight": "network.modalities",
    r"^dummy_rep_|^txtproj_": "network.dummies.",
    r"^moment_rep_|^network\.mcls_": "loss.teacher.moment.",
    r"^sent_rep_|^scls_": "loss.teacher.sentence.",
    r"\.token$": ".tokens",
    r"\.pos$": ".positions",
}
_CG_SIZES = {
    "cross_layers": "t2v_layers",
    "dummy_layers": "dummy_layers",
    "moment_layers": "moment_layers",
    "sentence_layers": "sent_layers",
    "dummies": "num_dummies",
    "prompts": "total_prompts",
    "chosen_prompts": "num_prompts",
}
_CG_TRAINING = _UNMATCHED | {
    "attention_weight": "lw_wattn",
    "alignment_weight": "lw_ms_align",
    "distillation_weight": "lw_distill",
    "orthogonality_weight": "lw_distill",
}
_TR_TRAINING = {"local_weight": "CTC_loss_coef", "global_weight": "VTC_loss_coef"}

_KINDS = {
    "cg_detr": _Kind(CGDETR, "dummy_rep_token", _ANCHORS | _TOKEN | _CG, _CG_SIZES, _CG_TRAINING),
    "tr_detr": _Kind(TRDETR, "fuser.cq_attention.w4C", _ANCHORS | _TR, training=_TR_TRAINING),
    "qd_detr": _Kind(QDDETR, "global_rep_token", _ANCHORS | _TOKEN | {r"^global_rep_token": "network.token"}),
    "moment_detr": _Kind(MomentDETR, "query_embed.weight", {r"^saliency_proj": "network.saliency_head"}),
}

_UNUSED = {
    r"^txt_position_embed": "without use_txt_pos, the original gives words no positions",
    r"^txt_proj_linear": "the original never calls it",
    r"^contrastive_align": "it serves an optional training loss alone, which the papers do not use",
}
_OF_LATER_LAYERS = {r"query_scale|bbox_embed": "a decoder of one layer refines no anchor"}


def from_original(original: Original) -> DETRModel | None:
    named = original.options.get("model_name")
    kinds = (x for name, x in _KINDS.items() if named in (name, None) and x.own_weight in original.weights)
    if (kind := next(kinds, None)) is None:
        return None
    original.require_options(use_txt_pos=False, pre_norm=False, position_embedding="sine")

    options = original.options
    settings: dict[str, Any] = {ours: original.option(theirs) for ours, theirs in (_SIZES | kind.sizes).items()}
    settings |= {ours: float(options[x]) for ours, x in (_TRAINING | kind.training).items() if x in options}
    max_words = original.option("max_q_l")
    model = kind.model(
        original.weights["input_vid_proj.0.LayerNorm.weight"].numel() - 2,
        original.weights["input_txt_proj.0.LayerNorm.weight"].numel(),
        max_words=max_words if max_words > 0 and not has_raw_text(original) else None,
        round_to=float(original.option("clip_length", int | float)),
        **settings,
    )
    unused = _UNUSED | (_OF_LATER_LAYERS if settings["decoder_layers"] == 1 else {})
    load_renamed(model, _reshaped(original), _SHARED | kind.renames, unused)
    return model


def _reshaped(original: Original) -> Original:
    """Our linear layers stand for convolutions of one step, and CG-DETR's single tokens are sets of one."""
    weights = dict(original.weights)
    for name, x in original.weights.items():
        if name.endswith("conv1d.weight"):
            weights[name] = x.squeeze(-1)
        elif name.startswith(("moment_rep_", "sent_rep_")):
            weights[name] = x[None]
    return original._replace(weights=weights)
