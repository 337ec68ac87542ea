"""Gives each of UniFFI's functions, methods and constructors its Kotlin form."""

import re
from dataclasses import dataclass
from dataclasses import replace as changed

import rules
from syntax import Declaration, replace

_BYTES = "java.nio.ByteBuffer"


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    default: str

    def __str__(self) -> str:
        return f"{self.name}: {self.type}" + (f" = {self.default}" if self.default else "")


def _parameters(call: Declaration) -> list[Parameter]:
    found = re.findall(r"`(\w+)`: ([^=`]+?)(?: = ([^`]+?))?(?:, (?=`)|$)", call.inside("(").strip())
    return [Parameter(*groups) for groups in found]


def _listed(parameters: list[Parameter]) -> str:
    return ", ".join(map(str, parameters))


def _result_and_body(call: Declaration) -> tuple[str, str]:
    """The type that `call` returns, and its work as one expression."""
    rest = call.after("(").strip()
    if rest.startswith("="):
        return "Unit", rest[1:].strip()
    result = rest[: rest.index("{")].strip(": \n") or "Unit"
    return result, replace(call.inside("{"), r"\A\s*return ", "").strip()


def constructor(call: Declaration) -> str:
    """A class's constructor. A pipeline's body goes last, where Kotlin allows a trailing lambda."""
    parameters = sorted(_parameters(call), key=lambda parameter: parameter.type == "Body")
    if call.kind == "constructor":
        making = replace(call.after("("), r"this\(UniffiWithHandle,(.*)\)", r"this(RawHandle(\1))")
    else:
        _, body = _result_and_body(call)
        making = replace(body, r"\AFfiConverterType\w+\.lift\((.*)\)", r" : this(RawHandle(\1))")
    if any(parameter.type == "Body" for parameter in parameters):
        others = parameters[:-1]
        keeping = replace(making, r"lower\(`body`\)", "lower(WeakBody(body))") + " { kept = body }"
        making = (
            f" : this({''.join(f'{parameter.name}, ' for parameter in others)}KeptBody(body))\n\n"
            f"private constructor({_listed([changed(p, default='') for p in others])}, body: KeptBody){keeping}"
        )
    overloads = "@JvmOverloads " if any(parameter.default for parameter in parameters) else ""
    return f"{call.doc}\n{overloads}constructor({_listed(parameters)}){making}"


def function(call: Declaration, declared: Declaration, owner: str, written: set[str], static: bool = False) -> str:
    """A function or method with its overloads.

    `declared` holds its docs and defaults, and `written` names the `bytes` parameters that Rust writes to.
    """
    path = f"{owner}.{call.name}" if owner else call.name
    defaults = rules.DEFAULTS.get(path, {})
    parameters = [changed(p, default=defaults.get(p.type, p.default)) for p in _parameters(declared)]
    result, body = _result_and_body(call)

    if call.name in rules.PROPERTIES.get(owner, ()):
        if call.name == "index":
            result, body = "Int", body + ".toInt()"
        # Java would otherwise see `getHas...`.
        java_name = f'@get:JvmName("{call.name}") ' if call.name.startswith("has") else ""
        return f"{declared.doc}\n{java_name}val {call.name}: {result} get() = {body}"

    # Either may call the pipeline's body, which only the pipeline keeps alive.
    if result in ("Lease", "Job"):
        body += ".also { it.kept = this }"
    if path in rules.POSTLUDES:
        body += f".also {{ {rules.POSTLUDES[path]} }}"
    if path in rules.PARKING:
        names = ", ".join(parameter.name for parameter in parameters)
        body = f"if (canPark()) parking {{ {rules.PARKING[path]}({names}) }} else {body}"
    if path in rules.OFFLOADED:
        body = f"{rules.OFFLOADED[path]}.offload {{\n{body}\n}}"
    for position, parameter in reversed(list(enumerate(parameters))):
        if parameter.type == _BYTES:
            access = "writing" if parameter.name in written else "reading"
            body = f"{access}({parameter.name}) {{ {parameter.name} ->\n{body}\n}}"
            parameters[position] = changed(parameter, type="java.nio.Buffer")
        elif parameter.name == "index":
            body = replace(body, r"lower\(`index`\)", "lower(index.toLong())")
            parameters[position] = changed(parameter, type="Int")
    if path in rules.PRELUDES:
        body = f"kotlin.run {{\n{rules.PRELUDES[path]}\n{body}\n}}"

    keyword = "suspend fun" if "suspend" in call.prefix else "fun"
    if path in rules.WRAPPED:
        name = "native" + call.name[0].upper() + call.name[1:]
        return f"@JvmSynthetic internal {keyword} {name}({_listed(parameters)}): {result} = {body}"

    head = declared.doc + "\n" + "@JvmStatic " * static
    if keyword == "fun" and any(parameter.default for parameter in parameters):
        head += "@JvmOverloads "
    forms = [(parameters, body)]
    for types in _other_types(path, parameters):
        others = [changed(p, type=types[p.type][0]) if p.type in types else p for p in parameters]
        arguments = [types[p.type][1].format(p.name) if p.type in types else p.name for p in parameters]
        forms.append((others, f"{call.name}({', '.join(arguments)})"))
    return "\n\n".join(f"{head}{keyword} {call.name}({_listed(form)}): {result} = {work}" for form, work in forms)


def _other_types(path: str, parameters: list[Parameter]) -> list[dict[str, tuple[str, str]]]:
    """For each overload: a parameter type, the type that stands in for it, and how to convert that."""
    types = {parameter.type for parameter in parameters}
    if "java.nio.Buffer" in types:
        elements = ("Byte",) if path in rules.BYTES_ONLY else rules.ARRAYS
        return [{"java.nio.Buffer": (f"{name}Array", f"java.nio.{name}Buffer.wrap({{}})")} for name in elements]
    if path in rules.TAKING_PATHS:
        return [{"kotlin.String": ("java.nio.file.Path", "{}.nameOnDisk()")}]
    return [{"Size": ("Int", "{}.toLong()")}] if "Size" in types else []
