"""Fails if anything in the snapshot of Rust's public interface is gone or changed, or an addition is not in it.

    rust-api.py DOCS SNAPSHOT [--update]

The interface is read from rustdoc's pages in DOCS. With --update, additions are recorded.
"""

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
    docs, snapshot = Path(sys.argv[1]), Path(sys.argv[2])
    current = {item for page in docs.glob("*.*.html") if "!" not in page.name for item in items(page)}
    kept = set(snapshot.read_text(encoding="utf-8").splitlines())
    if lost := sorted(kept - current):
        sys.exit("\n".join([f"these lines of {snapshot} were removed or changed, so put them back:", *lost]))
    if "--update" in sys.argv:
        snapshot.write_text("".join(f"{line}\n" for line in sorted(current)), encoding="utf-8")
    elif added := sorted(current - kept):
        sys.exit("\n".join(["these are compatible additions, so record them with ci/update-api:", *added]))


if __name__ == "__main__":
    main()
