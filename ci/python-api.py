"""Checks that the installed package still has every line of a snapshot of its public interface.

Additions pass. `--write` adds them to the snapshot, once they are meant to be kept.
"""

import argparse
import ast
import sys
from collections.abc import Iterator
from pathlib import Path

import cushare


def is_public(name: str) -> bool:
    return not name.startswith("_") or (name.endswith("__") and name != "__all__")


def describe(owner: str, body: list[ast.stmt]) -> Iterator[str]:
    for node in body:
        if isinstance(node, ast.ClassDef) and is_public(node.name):
            yield f"{owner}.{node.name}({', '.join(map(ast.unparse, node.bases))})"
            yield from describe(f"{owner}.{node.name}", node.body)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and is_public(node.name):
            marks = [f" @{ast.unparse(mark)}" for mark in node.decorator_list]
            marks += [" async"] * isinstance(node, ast.AsyncFunctionDef)
            result = f" -> {ast.unparse(node.returns)}" if node.returns else ""
            yield f"{owner}.{node.name}({ast.unparse(node.args)}){result}{''.join(marks)}"
        elif isinstance(node, ast.AnnAssign | ast.Assign):
            name = ast.unparse(node.target if isinstance(node, ast.AnnAssign) else node.targets[0])
            # An alias is private by name, but it is part of the signatures that use it.
            is_alias = isinstance(node, ast.AnnAssign) and ast.unparse(node.annotation) == "TypeAlias"
            if is_public(name) or is_alias:
                yield f"{owner}.{ast.unparse(node)}"


def interface() -> set[str]:
    package = Path(cushare.__file__).parent
    modules = {package / name: "cushare" for name in ("_native.pyi", "_require.py", "_spec.py")}
    modules |= {path: f"cushare.{path.stem}" for path in package.glob("[!_]*.py")}
    lines = {line for path, name in modules.items() for line in describe(name, ast.parse(path.read_text()).body)}
    return lines | {f"cushare.{name}" for name in vars(cushare) if name == "__version__" or not name.startswith("_")}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshot", type=Path)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    kept, current = set(options.snapshot.read_text().splitlines()), interface()
    for line in sorted(kept - current):
        print(f"removed or changed: {line}", file=sys.stderr)
    if options.write:
        options.snapshot.write_text("".join(f"{line}\n" for line in sorted(kept | current)))
    return int(not kept <= current)


if __name__ == "__main__":
    sys.exit(main())
