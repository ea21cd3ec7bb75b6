"""MkDocs hooks that bring the notebooks, and the pages in the repository's root, into the site.

Every link is written so that it works in the repository, and is changed here to work in the site.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from nbconvert import MarkdownExporter

ROOT = Path(__file__).parents[2]
NOTEBOOKS = {f"notebooks/{x.name}": f"tutorials/{x.stem}.md" for x in sorted(ROOT.glob("notebooks/*.ipynb"))}
COPIES = {
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
    "CITATION.cff": "CITATION.cff",
    "LICENSE": "LICENSE.txt",
}
IN_SITE = NOTEBOOKS | COPIES | {"README.md": "index.md"}

# nbconvert would indent text as code, and write a DataFrame as HTML with a style of its own.
TEMPLATE = """
{%- extends "markdown/index.md.j2" -%}
{%- macro shown(text, kind="table") %}
``` {.text .output .{{ kind }} .no-copy}
{{ text | strip_ansi | trim("\n") }}
```
{% endmacro -%}
{%- block stream %}{{ shown(output.text) }}{% endblock -%}
{%- block data_text scoped %}{{ shown(output.data["text/plain"], "value") }}{% endblock -%}
{%- block data_html scoped %}{{ shown(output.data["text/plain"]) }}{% endblock -%}
{%- block data_png %}
![The picture that this cell draws]({{ output.metadata.filenames["image/png"] }})
{% endblock -%}
"""


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """The notebooks are shown with the output that `make notebooks` stored in them, and are not run."""
    for source, target in COPIES.items():
        files.append(File.generated(config, target, content=(ROOT / source).read_text(encoding="utf-8")))
    for source, target in NOTEBOOKS.items():
        text, resources = MarkdownExporter(raw_template=TEMPLATE).from_filename(
            ROOT / source, {"unique_key": Path(source).stem}
        )
        text += f"\n\nTo run this page yourself, open `{source}`.\n"
        files.append(File.generated(config, target, content=text))
        for name, picture in resources["outputs"].items():
            files.append(File.generated(config, f"tutorials/{name}", content=picture))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    target = page.file.src_uri
    source = next((x for x, place in (NOTEBOOKS | COPIES).items() if place == target), f"docs/{target}")

    def readme_section(marker: re.Match[str]) -> str:
        sections = re.split(r"^(?=## )", (ROOT / "README.md").read_text(encoding="utf-8"), flags=re.MULTILINE)
        (section,) = (x for x in sections if x.startswith(f"## {marker[1]}\n"))
        return relinked(section, "README.md", target)

    return re.sub(r"<!-- from the README: (.+) -->", readme_section, relinked(markdown, source, target))


def relinked(markdown: str, source: str, target: str) -> str:
    """The text of the repository's file `source`, with links that work from the site's page `target`."""

    def moved(link: re.Match[str]) -> str:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(source), link[0]))
        if path not in IN_SITE and not path.startswith("docs/"):
            return link[0]
        return posixpath.relpath(IN_SITE.get(path, path.removeprefix("docs/")), posixpath.dirname(target) or ".")

    return re.sub(r"(?<=\]\()[\w./-]+(?=[#)])", moved, markdown)
