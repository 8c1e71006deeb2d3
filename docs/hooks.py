"""For mkdocs: add the pages from outside this folder, and typeset formulas as MathML."""

import html
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File

_TOP = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
}
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.S)


@event_priority(100)
def on_files(files, config):
    """Their links are moved to where the site has their targets."""
    root = Path(config.config_file_path).parent
    for name, page in _TOP.items():
        text = (root / name).read_text(encoding="utf-8").replace("](docs/", "](")
        text = text.replace("](notebooks)", "](notebooks/1-quick-start.ipynb)")
        files.append(File.generated(config, page, content=text))
    for path in [root / "CITATION.cff", *root.glob("notebooks/*.ipynb")]:
        files.append(File(path.relative_to(root).as_posix(), str(root), config.site_dir, False))
    return files


def on_page_content(content, **_):
    """MathML needs no script, so the site reads offline."""

    def typeset(found):
        return convert(html.unescape(found[2]), display="block" if found[1] == "div" else "inline")

    return _FORMULA.sub(typeset, content)
