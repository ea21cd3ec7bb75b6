"""Warnings for a model that takes the cosine of its video and text features."""

from collections.abc import Iterator

from vmr_zoo.data import MomentDataModule
from vmr_zoo.data.streams import CLIP_TEXT, canonical_name

_MEANINGLESS = "The model's cosine of clips and words is likely to be meaningless"


def cosine_doubts(data: MomentDataModule, video_dim: int, text_dim: int, reads_vector: bool) -> Iterator[str]:
    """A model that does not ask for the sentence's vector takes equal widths for a shared space."""
    if video_dim != text_dim and not reads_vector:
        text = f"the text features {text_dim}" if text_dim else "no text features are read"
        yield (
            f"similarity_input has no effect: the video is {video_dim} wide, and {text}. If a stream shares the "
            "sentence's space, as CLIP's does, drnet_clip_small can use it."
        )
    elif data.pooled_stream:
        if not (reads_vector or data.shared_stream):
            yield (
                f"{_MEANINGLESS}: the text files hold pooler_output, and in CLIP only that lies in the video's space. "
                f"To use it, give --data.shared_stream {data.video_names[0]}."
            )
    elif data.text_stream and canonical_name((store := data.text_stream.store).path.name) == CLIP_TEXT:
        words, _ = store.shape(next(x.qid for x in data.all_records if x.qid in store))
        if words > 1:
            yield f"{_MEANINGLESS}: {store.path} has no pooler_output, and CLIP's tokens are not in the video's space."
