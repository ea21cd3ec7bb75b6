"""What earlier releases stored, turned into today's form as it is read. No other code tests for an old form."""

from typing import Any


def migrate_extracted_video(arrays: dict[str, Any], size: int, digest: str) -> dict[str, Any]:
    """The arrays of a file in an `extract` folder's `video/`. Version 0.1.0 knew their source by its size.

    Args:
        size: The bytes of the video file that now has that vid.
        digest: That file's hash, by which a source is known today.
    """
    return arrays | {"source": digest} if str(arrays.get("source")) == f"{size} bytes" else arrays
