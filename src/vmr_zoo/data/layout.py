"""Where a data set's files may lie under its root."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from vmr_zoo.annotations.labels import SUFFIXES
from vmr_zoo.errors import InputError, require

GLOVE, GLOVE_FILE = "glove", "glove.6B.300d.txt"
"""The name of the text features that Lighthouse and CG-DETR make from GloVe, and the file that they use."""

_HDF5 = (".hdf5", ".h5")


@dataclass(frozen=True, eq=False)
class Source:
    """One thing that a data set needs.

    Attributes:
        what: What belongs there.
        paths: The names it goes by, relative to the root. The first that exists is taken.
        origin: A sentence on where to get it.
        sole: Whether it is a mistake for several of them to exist.
        parts: Where a video's features come in several files, what follows its id in each one's name.
        folders: Where else each name is tried, such as the folders that a benchmark's archives unpack to.
    """

    what: str
    paths: Sequence[str]
    origin: str
    sole: bool = False
    parts: Sequence[str] = ()
    folders: Sequence[str] = ()

    @property
    def _places(self) -> list[str]:
        return [place for path in self.paths for place in (path, *(f"{x}/{path}" for x in self.folders))]

    def present(self, root: Path) -> list[str]:
        return [path for path in self._places if (root / path).exists()]

    def search(self, root: Path) -> Path | None:
        found = self.present(root)
        require(not self.sole or len(found) < 2, f"{root} has both {' and '.join(found)}. Keep one.")
        links = [root / path for path in self._places if (root / path).is_symlink()]
        if links and not found:
            raise InputError(f"{links[0]} is a link to {links[0].readlink()}, which is not there.")
        return root / found[0] if found else None

    def find(self, root: Path) -> Path:
        if found := self.search(root):
            return found
        names = ", ".join(x for x in self.paths if not (x.endswith(_HDF5) and x.rpartition(".")[0] in self.paths))
        below = f", also in folders such as {self.folders[0]}/" if self.folders else ""
        raise InputError(f"Missing in {root}: {self.what}. Looked for {names}{below}. {self.origin}")


@dataclass(frozen=True)
class Layout:
    """The sources of a data set: labels by split, video features by stream, and text features.

    Attributes:
        text_is_optional: Whether the data set is whole without text features, so that models embed the words.
        is_published: Whether it is a public benchmark, whose ids mean the same videos to everyone.
        other_streams: The default where a root has only these, as another archive of the same data set does.
    """

    labels: Mapping[str, Source]
    streams: Mapping[str, Source]
    default_streams: Sequence[str]
    text: Source
    text_is_optional: bool = False
    is_published: bool = False
    other_streams: Sequence[str] = ()

    def with_labels(self, files: Mapping[str, str]) -> Self:
        """With these files, by split, in place of the default ones."""
        origin = "A label file is named from the root, from the current folder, or by an absolute path."
        named = {x: Source(f"the {x} split", [file], origin) for x, file in files.items()}
        return replace(self, labels={**self.labels, **named})

    def stream(self, name: str) -> Source:
        """A stream that the data set knows by this name, or else the folder or HDF5 file of that name."""
        return self.streams.get(name) or video_features(name, [name], OWN_DATA)

    def streams_at(self, root: Path) -> Sequence[str]:
        """The streams to read if the user names none."""
        has_default, has_other = (
            any(self.stream(name).present(root) for name in names)
            for names in (self.default_streams, self.other_streams)
        )
        return self.other_streams if has_other and not has_default else self.default_streams

    def text_at(self, root: Path, choice: bool | str | None) -> Source | None:
        """The text features to read, if any. `MomentDataModule` explains the choice."""
        if choice is False or (choice is None and self.text_is_optional and not self.text.search(root)):
            return None
        if choice == GLOVE:
            return _GLOVE
        return text_features([choice], OWN_DATA) if isinstance(choice, str) and choice else self.text


def label_path(root: Path, file: str | Path) -> str:
    """As it is looked for from the root. One that lies in the current folder alone becomes absolute."""
    path = Path(file).expanduser()
    return str(path.absolute() if path.exists() and not (root / path).exists() else path)


OWN_DATA = "docs/data.md describes the layout."


def video_features(name: str, stems: Sequence[str], origin: str, folders: Sequence[str] = ()) -> Source:
    what = (
        f"the '{name}' features, a (clips, width) array per video as {{vid}}.npz, .npy, .pt or .safetensors, or in HDF5"
    )
    return Source(what, _stores(stems), origin, folders=folders)


def text_features(stems: Sequence[str], origin: str, folders: Sequence[str] = ()) -> Source:
    what = "the text features, a (words, width) array per query as qid{qid}.npz, .npy, .pt or .safetensors, or in HDF5"
    origin += " With --data.text_features false, a model embeds the words itself."
    return Source(what, _stores(stems), origin, folders=folders)


def _stores(stems: Sequence[str]) -> list[str]:
    return [stem + suffix for stem in stems for suffix in (("",) if stem.endswith(_HDF5) else ("", *_HDF5))]


_GLOVE = Source(
    "GloVe's word vectors",
    [*_stores([GLOVE]), GLOVE_FILE],
    f"{GLOVE_FILE} is in glove.6B.zip, at https://nlp.stanford.edu/projects/glove/. Put it in the root, or give its "
    "path as --data.text_features.",
    folders=[".vector_cache"],  # Where those projects download it.
)

DATA_FOLDER = Layout(
    labels={
        split: Source(
            f"the {split} split, such as JSON Lines with qid, vid, query, duration and relevant_windows",
            [split + suffix for suffix in SUFFIXES],
            OWN_DATA,
            sole=True,
        )
        for split in ("train", "val", "test")
    },
    streams={},
    default_streams=["video"],
    text=text_features(["text"], OWN_DATA),
    text_is_optional=True,
)
