"""The code that a run runs: its commit, and a hash of the source that decides a model's scores."""

import ast
import inspect
import json
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from importlib.metadata import distribution
from importlib.util import resolve_name
from pathlib import Path
from site import getsitepackages, getusersitepackages
from typing import Any

from vmr_zoo.data.mixture import Data
from vmr_zoo.models import MomentModel
from vmr_zoo.parts import part_class
from vmr_zoo.settings import is_part

_ZOO = Path(__file__).parents[1]
_DOWNSTREAM = ("cli", "export", "plots", "reports", "video")  # Nothing in them bears on a score.
_VERSIONED = {"torch", "lightning", "torchmetrics", "builtins", "abc"}  # A run records their versions.


def describe_code(model: MomentModel, data: Data | None) -> dict[str, Any]:
    """For `run.json`.

    Returns:
        commit: The zoo's, if it runs from a checkout or was installed from one.
        model_commit: That of the repository which holds the model's class.
        modules: The zoo, and the modules outside it that hold the classes in use.
        source: A hash of those, and of a user's files that they import.
        transforms: Likewise for the user's own transforms, if there are any. Scoring does without them.
    """
    members = data.members if data else ()
    used = [*map(type, (*model.modules(), *members))]
    if is_part(model.hparams.get("optimizer")):
        used.append(part_class(model.hparams["optimizer"]))
    own, transforms = _users(used), _users([type(x) for member in members for x in member.transforms])
    files = {x for x in _ZOO.rglob("*.py") if x.relative_to(_ZOO).parts[0] not in _DOWNSTREAM}
    return {
        "commit": _commit(Path(__file__)) or _installed_commit(),
        "model_commit": _commit(_file(type(model).__module__)),
        "modules": sorted({"vmr_zoo"} | {cls.__module__ for cls in own}),
        "source": _hash(own, files),
        **({"transforms": _hash(transforms, set())} if transforms else {}),
    }


def _users(classes: list[type]) -> set[type]:
    """Those of the classes and their bases that are the user's."""
    return {x for cls in classes for x in cls.__mro__ if x.__module__.partition(".")[0] not in {"vmr_zoo", *_VERSIONED}}


def _hash(classes: set[type], files: set[Path]) -> str:
    files = files | _with_imports({cls.__module__ for cls in classes})
    texts = [x.read_bytes().replace(b"\r\n", b"\n") for x in files if x.is_file()]
    texts += [text.encode() for cls in classes if not _file(cls.__module__) for text in _methods(cls)]
    return "sha256:" + sha256(b"".join(sorted(sha256(x).digest() for x in texts))).hexdigest()


def _file(module: str) -> Path | None:
    name = getattr(sys.modules.get(module), "__file__", None)
    return Path(name) if name and name.endswith(".py") and Path(name).is_file() else None


def _with_imports(modules: set[str]) -> set[Path]:
    """The modules' files, with all that they import of the user's own, as opposed to what is installed."""
    installed = [str(_ZOO), sysconfig.get_path("stdlib"), getusersitepackages(), *getsitepackages()]
    files, waiting = set(), list(modules)
    while waiting:
        module = waiting.pop()
        if (file := _file(module)) and file not in files:
            is_own = not any(file.is_relative_to(folder) for folder in installed)
            if is_own or module in modules:
                files.add(file)
                waiting += _imported(file, sys.modules[module].__package__) if is_own else []
    return files


def _imported(file: Path, package: str | None) -> Iterator[str]:
    with suppress(SyntaxError, ImportError):  # The file may be in the middle of an edit.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (x.name for x in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{x.name}" for x in node.names))


def _methods(cls: type) -> Iterator[str]:
    """A notebook's class has no file, but its methods have their source."""
    for method in filter(inspect.isfunction, vars(cls).values()):
        with suppress(OSError):
            yield inspect.getsource(method)


def _commit(file: Path | None) -> str | None:
    """None unless git tracks the file: an environment may lie within some other project's repository."""
    if file:
        with suppress(OSError, subprocess.CalledProcessError):
            for arguments in (["ls-files", "--error-unmatch", "--", file.name], ["rev-parse", "HEAD"]):
                done = subprocess.run(["git", *arguments], cwd=file.parent, capture_output=True, check=True)
            return done.stdout.decode().strip()
    return None


def _installed_commit() -> str | None:
    """pip records it for a package from a git URL."""
    with suppress(ImportError):
        origin = json.loads(distribution("vmr-zoo").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None
