"""Checks that the installed package still offers everything in a snapshot of its public interface.

A signature passes if it takes all that it did. A new name must be recorded with `--write`, or nothing would guard it.
That never removes a line, so every release's signatures stay binding.
"""

import argparse
import ast
import dataclasses
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import cushare

_FUNCTION = re.compile(r"(?P<name>[\w.]+)(?P<signature>\(.*\) -> .*?)(?P<marks>(?: @[\w.]+| async)*)")
_ALIAS = re.compile(r"[\w.]+\.(?P<name>\w+)(?:: TypeAlias = (?P<type>.*)| = TypeVar\('\w+', bound=(?P<bound>.*)\))")
_Kind = inspect.Parameter
_POSITIONAL = (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)
_STARRED = (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)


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
            line = f"{owner}.{ast.unparse(node)}"
            # An alias or a type variable is private by name, but it is part of the signatures that use it.
            if is_public(name) or _ALIAS.fullmatch(line):
                yield line


def interface() -> set[str]:
    package = Path(cushare.__file__).parent
    modules = {package / name: "cushare" for name in ("_native.pyi", "_require.py", "_spec.py")}
    modules |= {path: f"cushare.{path.stem}" for path in package.glob("[!_]*.py")}
    lines = {line for path, name in modules.items() for line in describe(name, ast.parse(path.read_text()).body)}
    return lines | {f"cushare.{name}" for name in vars(cushare) if name == "__version__" or not name.startswith("_")}


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class Types:
    """Compares annotations, with the aliases and type variables that the interface has now."""

    def __init__(self, lines: set[str]) -> None:
        matches = [match for line in lines if (match := _ALIAS.fullmatch(line))]
        self.aliases = {match["name"]: _expression(match["type"] or match["bound"]) for match in matches}
        self._variables = {match["name"] for match in matches if match["bound"]}

    def accepts(self, new: ast.expr | None, old: ast.expr | None) -> bool:
        """Whether every value of the type `old` is one of the type `new`."""
        if new is None or old is None:
            return new is None
        return all(any(self._covers(wide, part) for wide in self._members(new)) for part in self._members(old))

    def with_variables_unnamed(self, annotation: ast.expr | None) -> str:
        text = "" if annotation is None else ast.unparse(annotation)
        return re.sub(r"\w+", lambda word: "_" if word[0] in self._variables else word[0], text)

    def _members(self, annotation: ast.expr) -> list[ast.expr]:
        if isinstance(annotation, ast.BinOp):
            return self._members(annotation.left) + self._members(annotation.right)
        if isinstance(annotation, ast.Name) and annotation.id in self.aliases:
            return self._members(self.aliases[annotation.id])
        return [annotation]

    def _covers(self, new: ast.expr, old: ast.expr) -> bool:
        if ast.unparse(new) in ("object", "Any", ast.unparse(old)):
            return True
        if not isinstance(new, ast.Subscript) or not isinstance(old, ast.Subscript):
            return False
        match ast.unparse(new.value), ast.unparse(old.value), new.slice, old.slice:
            case "Sequence", "Sequence" | "list", _, _:
                return self.accepts(new.slice, old.slice)
            case "Callable", "Callable", ast.Tuple([new_takes, new_gives]), ast.Tuple([old_takes, old_gives]):
                return ast.unparse(new_takes) == ast.unparse(old_takes) and self.accepts(new_gives, old_gives)
        return False


@dataclasses.dataclass(frozen=True)
class Parameter:
    name: str
    kind: object
    annotation: ast.expr | None
    default: str | None


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    marks: str
    parameters: list[Parameter]
    result: ast.expr | None


def _parameters(arguments: ast.arguments) -> list[Parameter]:
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults: list[ast.expr | None] = [None] * (len(positional) - len(arguments.defaults))
    default_of = dict(zip(positional, [*defaults, *arguments.defaults], strict=True))
    default_of |= zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    groups = {
        _Kind.POSITIONAL_ONLY: arguments.posonlyargs,
        _Kind.POSITIONAL_OR_KEYWORD: arguments.args,
        _Kind.VAR_POSITIONAL: [arguments.vararg] if arguments.vararg else [],
        _Kind.KEYWORD_ONLY: arguments.kwonlyargs,
        _Kind.VAR_KEYWORD: [arguments.kwarg] if arguments.kwarg else [],
    }
    parameters = []
    for kind, group in groups.items():
        for argument in group:
            default = default_of.get(argument)
            default_text = None if default is None else ast.unparse(default)
            parameters.append(Parameter(argument.arg, kind, argument.annotation, default_text))
    return parameters


def parse_function(line: str) -> Function | None:
    if not (match := _FUNCTION.fullmatch(line)):
        return None
    (node,) = ast.parse(f"def function{match['signature']}: ...").body
    assert isinstance(node, ast.FunctionDef)
    return Function(match["name"], match["marks"].replace(" @overload", ""), _parameters(node.args), node.returns)


def _counterpart(index: int, old: Parameter, new: Function) -> Parameter | None:
    """The parameter that now gets what callers passed for an old one."""
    if old.kind in _STARRED:
        return next((each for each in new.parameters if each.kind == old.kind), None)
    if old.kind == _Kind.KEYWORD_ONLY:
        named = (_Kind.KEYWORD_ONLY, _Kind.POSITIONAL_OR_KEYWORD)
        return next((each for each in new.parameters if each.name == old.name and each.kind in named), None)
    if index >= len(new.parameters):
        return None
    found = new.parameters[index]
    if old.kind == _Kind.POSITIONAL_ONLY:
        return found if found.kind in _POSITIONAL else None
    return found if (found.name, found.kind) == (old.name, old.kind) else None


def _keeps_default(new: Parameter, old: Parameter) -> bool:
    # A default may become None, for one that the function works out. Tests must pin what that comes to.
    return old.default is None or new.default in (old.default, "None")


def takes_the_same_calls(new: Function, old: Function, types: Types) -> bool:
    if (new.name, new.marks) != (old.name, old.marks):
        return False
    if types.with_variables_unnamed(new.result) != types.with_variables_unnamed(old.result):
        return False
    added = list(new.parameters)
    for index, parameter in enumerate(old.parameters):
        now = _counterpart(index, parameter, new)
        if now is None or not _keeps_default(now, parameter) or not types.accepts(now.annotation, parameter.annotation):
            return False
        added.remove(now)
    had_star = any(parameter.kind == _Kind.VAR_POSITIONAL for parameter in old.parameters)
    if had_star and any(parameter.kind in _POSITIONAL for parameter in added):
        return False
    return all(parameter.default is not None or parameter.kind in _STARRED for parameter in added)


def broken(kept: set[str], current: set[str]) -> list[str]:
    """The lines of the snapshot that the current interface no longer honours."""
    types = Types(current)
    functions = [function for line in current if (function := parse_function(line))]
    found = []
    for line in sorted(kept - current):
        if alias := _ALIAS.fullmatch(line):
            now = types.aliases.get(alias["name"])
            is_honoured = now is not None and types.accepts(now, _expression(alias["type"] or alias["bound"]))
        elif old := parse_function(line):
            is_honoured = any(takes_the_same_calls(new, old, types) for new in functions)
        else:
            is_honoured = False
        if not is_honoured:
            found.append(line)
    return found


def _name(line: str) -> str:
    return re.split(r"[(: ]", line)[0]


def unrecorded(kept: set[str], current: set[str]) -> list[str]:
    """The lines of the current interface whose name the snapshot lacks."""
    known = {_name(line) for line in kept}
    return sorted(line for line in current if _name(line) not in known)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshot", type=Path)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    kept, current = set(options.snapshot.read_text().splitlines()), interface()
    breaks = broken(kept, current)
    for line in breaks:
        print(f"removed or changed: {line}", file=sys.stderr)
    if options.write:
        options.snapshot.write_text("".join(f"{line}\n" for line in sorted(kept | current)))
        return int(bool(breaks))
    new = unrecorded(kept, current)
    for line in new:
        print(f"new, so record it with ci/update-api: {line}", file=sys.stderr)
    return int(bool(breaks or new))


if __name__ == "__main__":
    sys.exit(main())
