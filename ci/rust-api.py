"""Prints Rust's public interface, which it reads from rustdoc's pages: rust-api.py DOCS"""

import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

SIGNATURE = re.compile(
    r'<(h[34]) class="code-header">(.*?)</\1>|<pre class="rust item-decl">(.*?)</pre>'
    r'|class="structfield.*?<code>(.*?)</code>',
    re.DOTALL,
)


def plain(markup: str) -> str:
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).replace("ⓘ", "").split())
    return re.sub(r",? \)", ")", text.replace("( ", "("))


def items(page: Path) -> Iterator[str]:
    kind, name, _ = page.name.split(".")
    yield f"{kind} {name}"
    own = page.read_text(encoding="utf-8").split('id="blanket-implementations"')[0]
    for level, header, declaration, field in SIGNATURE.findall(own):
        line = plain(header or field or (declaration if kind in ("fn", "type") else ""))
        # A trait's methods follow from its `impl` line, and of the automatic traits only two are promised.
        from_trait = level == "h4" and kind != "trait" and not line.startswith("pub ")
        if line and not from_trait and not re.search(r"\b(Freeze|\w*Unpin|\w*UnwindSafe|Structural\w+) for|!", line):
            yield f"{name}: {line}"


def main() -> None:
    pages = [page for page in Path(sys.argv[1]).glob("*.*.html") if "!" not in page.name]
    for line in sorted({item for page in pages for item in items(page)}):
        print(line)


if __name__ == "__main__":
    main()
