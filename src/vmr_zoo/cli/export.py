"""The command that writes a model as an ONNX file."""

from argparse import Namespace
from pathlib import Path
from typing import Any


def add_export_command(commands: Any) -> None:
    export = commands.add_parser("export", help="write a trained model as an ONNX file: features in, moments out")
    export.add_argument("model", metavar="MODEL", help="a checkpoint, a saved folder, or its id on the Hub")
    export.add_argument("--out", type=Path, required=True, metavar="FILE", help="a new file, such as model.onnx")
    export.add_argument("--strict", action="store_true", help="allow the zoo's classes alone, for another's model")
    export.set_defaults(run=_export)


def _export(options: Namespace) -> None:
    from vmr_zoo.export import to_onnx
    from vmr_zoo.models import load

    model = load(options.model, strict=options.strict)
    differences = to_onnx(model, options.out)
    print(
        f"{options.out} holds a {type(model).__name__}. On random queries of {min(differences)} to {max(differences)} "
        f"clips, ONNX Runtime gave PyTorch's moments to within {max(differences.values()):.1g} s."
    )
