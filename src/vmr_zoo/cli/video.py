"""The commands that read video files."""

import json
import logging
from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vmr_zoo.cli.file_flags import add_label_flags
from vmr_zoo.cli.loading import loading
from vmr_zoo.errors import require
from vmr_zoo.imports import add_trust_option

if TYPE_CHECKING:
    from vmr_zoo.video import Searcher

log = logging.getLogger(__name__)


def add_video_commands(commands: Any) -> None:
    search = commands.add_parser("search", help="find moments in video files, or in folders of them")
    search.add_argument("videos", type=Path, metavar="VIDEO", help="a file or a folder; more may follow")
    rest = search.add_argument("rest", nargs="+", default=[], metavar="QUERY", help="a sentence, in quotes")
    rest.required = False  # With nargs="*", an option could not stand between the videos and the sentences.
    search.add_argument("--query", action="append", default=[], metavar="TEXT", help="a sentence that names a file")
    search.add_argument("--image", action="append", default=[], type=Path, metavar="FILE", help="a picture to find")
    search.add_argument("--top_k", type=int, default=5, metavar="N", help="moments per query; default: %(default)s")
    search.add_argument("--length", type=float, metavar="S", help="about how many seconds a moment lasts")
    search.add_argument("--min_score", type=float, metavar="X", help="drop what scores less; under 0.5 is weak")
    search.add_argument("--json", action="store_true", help="print a list of video, query, start, end and score")
    search.add_argument("--csv", type=Path, metavar="FILE", help="save the moments as a table")
    search.add_argument("--vtt", type=Path, metavar="DIR", help="save a WebVTT file for each video there")
    search.add_argument("--plot", type=Path, metavar="DIR", help="save a picture of each query's moments there")
    search.add_argument("--cut", type=Path, metavar="DIR", help="save each moment there as an mp4 file")
    _add_searcher_options(search)
    search.set_defaults(run=_search)

    index = commands.add_parser("index", help="encode a folder's new videos; several processes share the work")
    index.add_argument("videos", type=Path, nargs="+", metavar="FOLDER")
    _add_searcher_options(index)
    index.set_defaults(run=_index)

    serve = commands.add_parser("serve", help="search a folder of videos from a browser")
    serve.add_argument("videos", type=Path, metavar="FOLDER")
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on; default: %(default)s")
    serve.add_argument("--port", type=int, default=8000, help="0 takes any free one; default: %(default)s")
    serve.add_argument("--allow_host", action="append", default=[], metavar="NAME", help="a name that it goes by")
    serve.add_argument("--labels", type=Path, metavar="FILE", help="for saved moments; default: FOLDER/labels.jsonl")
    _add_searcher_options(serve)
    serve.set_defaults(run=_serve)

    extract = commands.add_parser("extract", help="turn videos and their labels into a data folder")
    extract.add_argument("videos", type=Path, metavar="VIDEOS", help="the folder of videos")
    extract.add_argument("--annotations", type=Path, required=True, metavar="FILE", help="any label file or table")
    extract.add_argument("--out", type=Path, required=True, metavar="DIR")
    for split in ("val", "test"):
        extract.add_argument(f"--{split}", type=Path, metavar="FILE", help=f"the {split} labels; default: held out")
    extract.add_argument("--skip_unusable", action="store_true", help="leave out missing or broken videos' queries")
    add_label_flags(extract)
    _add_encoder_options(extract, "that of --out")
    extract.set_defaults(run=_extract)


def _add_searcher_options(parser: ArgumentParser) -> None:
    parser.add_argument("--model", help="a checkpoint, a saved model or a Hub id; default: similarity_plus")
    add_trust_option(parser)
    parser.add_argument("--strict", action="store_true", help="allow the zoo's classes alone")
    _add_encoder_options(parser, "the model's")


def _add_encoder_options(parser: ArgumentParser, default: str) -> None:
    parser.add_argument("--encoder", metavar="NAME", help=f"a Hub id or a folder; default: {default}, or SigLIP 2")
    parser.add_argument("--clip_seconds", type=float, metavar="S", help=f"one frame per S; default: {default}, or 1")
    parser.add_argument("--device", help="such as cpu or cuda:1; default: a GPU, if there is one")


@loading()
def _searcher(options: Namespace, videos: list[Path]) -> "Searcher":
    from vmr_zoo.video.folders import check_exists

    check_exists(videos)  # A mistyped name should not wait for the encoder to load.
    from vmr_zoo.video import Searcher

    settings = {name: getattr(options, name) for name in ("encoder", "clip_seconds", "device", "trust", "strict")}
    return Searcher(options.model, **settings)


def _search(options: Namespace) -> None:
    from vmr_zoo.files import make_folder
    from vmr_zoo.video.folders import split_arguments

    more, sentences = split_arguments(options.rest, needs_sentence=not (options.query or options.image))
    videos, queries = [options.videos, *more], [*sentences, *options.query, *options.image]
    require(bool(queries), "Give a sentence to search for, or --image FILE. If a file has its name, use --query TEXT.")
    require(not (options.csv and options.csv.exists()), f"{options.csv} exists already.")
    searcher = _searcher(options, videos)
    from vmr_zoo.video.search import results
    from vmr_zoo.video.search.ranking import SearchOptions

    matches = searcher.matches(
        videos, searcher.queries(queries), SearchOptions(options.top_k, options.length, options.min_score)
    )
    hits = [x.hit for x in matches]
    for query in (x for x in dict.fromkeys(map(str, queries)) if all(x != hit.query for hit in hits)):
        log.info(f'Nothing was found for "{query}".')
    if options.json:
        print(json.dumps([hit._asdict() for hit in hits]))
    else:
        results.print_matches(matches)
    if options.csv:
        results.save_csv(matches, options.csv)
    failed = 0
    if options.vtt:
        failed += results.save_webvtt(matches, make_folder(options.vtt))
    if options.plot:
        failed += results.save_pictures(matches, make_folder(options.plot), searcher.clip_seconds)
    if options.cut:
        failed += results.save_cuts(hits, make_folder(options.cut))
    require(not failed, f"{failed} of the files could not be written, for the reasons above.")


def _index(options: Namespace) -> None:
    searcher = _searcher(options, options.videos)
    library = searcher.index(options.videos)
    searcher.queries(["a video"])  # The first sentence ever calibrates the scores, and no search should wait for that.
    print(library.summary())


def _serve(options: Namespace) -> None:
    has_server = all(map(find_spec, ("starlette", "uvicorn")))
    require(has_server, "The page needs Starlette and uvicorn. Install vmr-zoo with its [video] extra.")
    from vmr_zoo.video.search.access import Token
    from vmr_zoo.video.search.api import Site
    from vmr_zoo.video.search.server import label_file, listen, serve

    labels = label_file(options.videos, options.labels)
    with listen(options.host, options.port) as listener:  # Before hours of encoding, in case the port is taken.
        token = Token.of(options.videos)
        site = Site(_searcher(options, [options.videos]), options.videos, labels)
        serve(site, token, listener, options.host, options.allow_host)


def _extract(options: Namespace) -> None:
    from vmr_zoo.video import extract

    names = "val", "test", "clip_seconds", "device", "label_unit", "label_names", "skip_unusable"
    settings = {name: getattr(options, name) for name in names}
    extract(options.videos, options.annotations, options.out, options.encoder, **settings)
