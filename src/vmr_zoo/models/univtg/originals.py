"""The checkpoints of showlab/UniVTG."""

from typing import Any

from vmr_zoo.io.originals import Original, load_renamed
from vmr_zoo.models.univtg.module import UniVTG
from vmr_zoo.models.univtg.network import Highlights

_RENAMES = {
    r"^input_vid_proj": "inputs.video",
    r"^input_txt_proj": "inputs.text",
    r"\.LayerNorm\.": ".0.",
    r"\.net\.1\.": ".2.",
    r"^token_type_embeddings\.weight": "modalities",
    r"^weightedpool\.weight": "word_scores",
    r"^transformer\.encoder\.": "",
    r"\.self_attn\.": ".attention.",
    r"\.norm1\.": ".after_attention.norm.",
    r"in_proj_": "inputs.",
    r"out_proj": "output",
    r"\.linear1\.": ".feedforward.up.",
    r"\.linear2\.": ".feedforward.down.",
    r"\.norm2\.": ".after_feedforward.norm.",
    r"^span_embed": "boundary_head",
    r"^class_embed": "foreground_head",
    r"_head\.layers\.0": "_head.first",
    r"_head\.layers\.1": "_head.second",
    r"_head\.layers\.2": "_head.last",
    r"^": "network.",
}
_UNUSED = {r"^txt_position_embed\.": "the words get no positions without use_txt_pos"}
_OF_TRAINING = {
    "input_dropout": "input_dropout",
    "dropout": "dropout",
    "b_loss_coef": "boundary_l1_weight",
    "g_loss_coef": "boundary_iou_weight",
    "f_loss_coef": "foreground_weight",
    "eos_coef": "background_weight",
    "s_loss_intra_coef": "intra_weight",
    "s_loss_inter_coef": "inter_weight",
    "lr": "lr",
    "wd": "weight_decay",
}


def from_original(original: Original) -> UniVTG | None:
    """None for a checkpoint of another model."""
    if "weightedpool.weight" not in original.weights:
        return None
    original.require_options(use_txt_pos=False, pre_norm=False, position_embedding="sine")
    if original.options.get("model_id") == "univtg_qfvs":  # It has these weights, and only summarises videos.
        original.require_options(model_id="univtg")
    option, options = original.option, original.options
    clip_seconds, nms_threshold = option("clip_length", int | float), options.get("nms_thd", -1)
    network = {
        "heads": option("nheads"),
        "feedforward_dim": option("dim_feedforward"),
        "projections": option("n_input_proj"),
        "drop_path": float(options.get("droppath", 0.1)),
        "anchor": clip_seconds / 2,
        "highlights": _highlights(original),
    }
    of_training: dict[str, Any] = {ours: float(options[x]) for x, ours in _OF_TRAINING.items() if x in options}
    model = UniVTG(
        option("v_feat_dim") - 2,
        option("t_feat_dim"),
        option("hidden_dim"),
        layers=option("enc_layers"),
        network={"class_path": "vmr_zoo.models.univtg.PublishedNetwork", "init_args": network},
        nms_threshold=1.0 if nms_threshold == -1 else float(nms_threshold),
        top_k=int(options.get("max_after_nms", 10)),
        round_to=float(clip_seconds) if options.get("round_multiple", -1) > 0 else None,
        **of_training,
    )
    load_renamed(model, original, _RENAMES, _UNUSED)
    return model


def _highlights(original: Original) -> Highlights:
    """Its scripts for moments and for highlights choose differently."""
    options = original.options
    adds = options.get("eval_mode") == "add"
    if options.get("dset_type") != "hl":
        return "sum" if adds else "cosine"
    if options.get("f_loss_coef") == 0:
        return "cosine"
    return "sum" if adds and options.get("s_loss_intra_coef") != 0 else "foreground"
