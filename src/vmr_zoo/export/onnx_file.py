"""Writing a model as an ONNX file."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from os import PathLike
from pathlib import Path

from vmr_zoo.errors import InputError, require
from vmr_zoo.files import atomic, make_folder
from vmr_zoo.models import MomentModel

_MAX_BYTES = 2_000_000_000  # A protobuf message holds 2 GiB, and the graph needs some.

log = logging.getLogger(__name__)


def to_onnx(model: MomentModel, path: str | PathLike[str]) -> dict[int, float]:
    """Write the model's `retrieve()` and `highlights()` to a new ONNX file, for any number of clips and words.

    The file is put in place only if ONNX Runtime gives the model's moments to 0.01 s, on random queries of several
    lengths. It needs the `export` extra.

    Returns:
        For each number of clips that was checked, the largest difference in a moment's start or end, in seconds.
    """
    try:
        import onnx_ir

        from vmr_zoo.export.conversion import check_file, convert
    except ImportError as error:
        raise InputError(f"Export to ONNX needs {error.name}. Install vmr-zoo with its export extra.") from None

    path, name = Path(path).expanduser(), type(model).__name__
    require(not os.path.lexists(path), f"{path} exists already. Name a new file.")
    size = sum(x.nbytes for x in model.parameters())
    require(size < _MAX_BYTES, f"An ONNX file holds up to 2 GB, but this {name} has {size / 1e9:.1f} GB of weights.")
    make_folder(path.parent)
    with atomic(path) as draft:
        draft.touch()  # A folder that cannot be written to should not wait for the export.
        log.info(f"Exporting the {name}, and checking the file. This can take a minute or two.")
        with _quietly(), _explained(name):
            onnx_ir.save(convert(model), draft, format="protobuf")
            differences = check_file(model, draft)
        require(not os.path.lexists(path), f"{path} was made meanwhile. Name a new file.")
    return differences


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """The exporter's errors are pages long, and their innermost cause says the most."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:  # Those of torch, onnxscript and ONNX Runtime share no other base.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = " ".join(str(cause).strip().partition("\n\n")[0].split()) or type(cause).__name__
        raise InputError(f"Cannot export this {name}: {reason:.400}") from error


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own workings and prints a graph that fails. The model warns of the random queries."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(level)
