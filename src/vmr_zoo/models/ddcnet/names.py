"""DDCNet's short names. Some choose a part as well as a setting of it."""

from typing import Any

from vmr_zoo.errors import require
from vmr_zoo.models import names
from vmr_zoo.models.ddcnet.reconstructor import ReconstructionRanker
from vmr_zoo.models.ddcnet.similarity import GridRanker, Guidance, SimilarityRanker, WindowAlignment
from vmr_zoo.parts import is_a
from vmr_zoo.postprocessing import Sorting, Voting
from vmr_zoo.settings import Settings, ShortNames, under


def _alignment_weight(weight: float, settings: Settings) -> Settings:
    chosen = names.switched(settings, "alignment", weight, WindowAlignment, None)
    return chosen | ({"alignment.weight": weight} if weight else {})


def _guidance_weight(weight: float, settings: Settings) -> Settings:
    chosen = names.switched(settings, "guidance", weight, Guidance, None)
    return chosen | ({"guidance.weight": weight} if weight else {})


def _rank_by(measure: str, settings: Settings) -> Settings:
    require(measure in ("reconstruction", "similarity"), f"Rank by reconstruction or similarity, not {measure!r}.")
    return names.switched(settings, "ranker", measure == "similarity", SimilarityRanker, ReconstructionRanker)


def _voting(wanted: bool, settings: Settings) -> Settings:
    _require_similarity("voting", wanted, settings)
    if not (ranker := names.switched(settings, "ranker", wanted, GridRanker, SimilarityRanker)):
        return {}
    if wanted and is_a(settings["postprocessor"], Sorting):
        return ranker | {"postprocessor.class_path": Voting, "postprocessor.top_k": settings["proposals"]}
    if not wanted and is_a(settings["postprocessor"], Voting):
        return ranker | {"postprocessor.class_path": Sorting, "postprocessor.top_k": None}
    return ranker


def _kinship(wanted: bool, settings: Settings) -> Settings:
    _require_similarity("kinship", wanted, settings)
    return {"ranker.self_similarity": wanted} if is_a(settings["ranker"], SimilarityRanker) else {}


def _similarity_level(level: float, settings: Settings) -> Settings:
    homes = [
        name for name, kind in {"ranker": SimilarityRanker, "guidance": Guidance}.items() if is_a(settings[name], kind)
    ]
    require(bool(homes), "similarity_level needs rank_by=similarity, or guidance.")
    return {f"{name}.level": level for name in homes}


def _require_similarity(name: str, wanted: Any, settings: Settings) -> None:
    require(not wanted or is_a(settings["ranker"], SimilarityRanker), f"{name} needs rank_by=similarity.")


SHORT_NAMES: ShortNames = {
    **under("inputs", "vocabulary_size", "word_dim", "glove", "max_words", "words_only_rate"),
    **under("inputs", "alignment_dim", "similarity_input"),
    **under("loss", "reconstruction_weight", "denoise_weight", "intra_weight", "inter_weight", "diversity_weight"),
    **under("loss", "overlap_allowance", "denoise_loss", "intra_loss", "inter_loss"),
    **under("loss.intra_loss", "easy_margin", "hard_margin"),
    "inter_positive": "loss.inter_loss.positive",
    "inter_negative": "loss.inter_loss.negative",
    "alignment_weight": _alignment_weight,
    "alignment_window": "alignment.window",
    "alignment_loss": "alignment.contrast",
    "guidance_weight": _guidance_weight,
    "rank_by": _rank_by,
    "voting": _voting,
    "kinship": _kinship,
    "similarity_level": _similarity_level,
    **names.OPTIMIZER_NAMES,
}
