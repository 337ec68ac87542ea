"""Turns UniFFI's Kotlin into the SDK's: tailor.py UDL GENERATED_FILE OUT_DIR

UniFFI's calls and converters are kept as they are. What changes is how they are presented: the plumbing moves to
an internal package, each class extends its hand-written `<Name>Idioms` if there is one, and `close` means `release`.
"""

import re
import sys
from pathlib import Path

import callables
import rules
from syntax import Declaration, UnexpectedOutput, declarations, replace

_IDIOMS = Path(__file__).parent.parent / "src/main/kotlin/cushare"

# Note [Closing]: `close` frees what an object stands for, and Rust then refuses its use. The few bytes of the
# handle itself stay until the Cleaner runs, so no call can race with their freeing or be handed a dead pointer.
_LIFETIME = """
private val raw: Long = handle.value

/** What must stay reachable for as long as this object is. */
@get:JvmSynthetic @set:JvmSynthetic internal var kept: Any? = null

@get:JvmSynthetic internal val cleanable: java.lang.ref.Cleaner.Cleanable =
    raw.let {{ raw -> cleaner.register(this) {{ uniffiRustCall {{ UniffiLib.{free}(raw, it) }} }} }}

@JvmSynthetic internal fun uniffiCloneHandle(): Long =
    keeping(this) {{ uniffiRustCall {{ UniffiLib.{clone}(raw, it) }} }}

private inline fun <R> callWithHandle(block: (Long) -> R): R = keeping(this) {{
    {prelude}
    block(uniffiCloneHandle())
}}
"""


def _idioms(name: str) -> list[str]:
    return [f"{name}Idioms()"] if (_IDIOMS / f"{name}Idioms.kt").exists() else []


def _extending(parents: list[str]) -> str:
    return " : " + ", ".join(parents) if parents else ""


def _named_constructors(companion: Declaration, owner: str, written: set[str]) -> list[str]:
    members, factories = [], []
    for call in declarations(companion.inside("{")):
        if f"{owner}.{call.name}" in rules.UNNAMED_CONSTRUCTORS:
            members.append(callables.constructor(call))
        else:
            factories.append(callables.function(call, call, owner, written, static=True))
    if factories:
        members.append("companion object {\n" + "\n\n".join(factories) + "\n}")
    return members


def _class(source: Declaration, interface: Declaration, written: set[str]) -> str:
    name = source.name
    declared = {method.name: method for method in declarations(interface.inside("{"))}
    free, clone = (re.findall(rf"uniffi_cushare_fn_{verb}_\w+", source.code)[0] for verb in ("free", "clone"))
    members = [_LIFETIME.format(free=free, clone=clone, prelude=rules.PRELUDES.get(name, ""))]
    for member in declarations(source.inside("{")):
        if member.kind == "constructor" and not re.search("UniffiWithHandle|NoHandle", member.inside("(")):
            members.append(callables.constructor(member))
        elif member.kind == "object" and "{" in member.code:
            members += _named_constructors(member, name, written)
        elif member.name == "release":
            closing = replace(member.code, "`release`", "close")
            members.append(f"{declared['release'].doc}\noverride {closing}")
        elif member.name in ("toString", "equals", "hashCode"):
            members.append(f"override {member.code}")
        elif member.kind == "fun" and member.name in declared:
            members.append(callables.function(member, declared[member.name], name, written))
    extends = _extending(_idioms(name) + ["AutoCloseable"] * ("release" in declared))
    return f"class {name} internal constructor(handle: RawHandle){extends} {{\n" + "\n\n".join(members) + "\n}"


def _record(source: Declaration) -> str:
    name = source.name
    fields = source.inside("(")
    if name in rules.REPORTS:
        return f"data class {name} internal constructor({fields})"
    if name in rules.BUILT:
        builder = f"/** For Java, which has no named arguments. */\n@JvmStatic fun builder() = {name}Builder()"
        return f"data class {name}({fields}) {{\ncompanion object {{\n{builder}\n}}\n}}"
    overloads = "@JvmOverloads constructor" if " = " in fields else ""
    extends = _extending(_idioms(name))
    return f"data class {name} {overloads}({fields}){extends} {{\n{rules.CONSTRUCTORS.get(name, '')}\n}}"


def _enum_or_error(source: Declaration) -> str:
    code = re.sub(r"companion object\s*(?=})", "", source.code)
    if source.name == "CudaException":
        # Unchecked, so that Java's lambdas can call the SDK.
        code = replace(code, r"kotlin\.Exception", "RuntimeException")
        code = replace(code, r"companion object ErrorHandler.*", "}")
    elif "Disposable" in code:
        code = replace(replace(code, "[:,] Disposable", ""), r'@Suppress\("UNNECESSARY_SAFE_CALL.*', "}")
    return source.prefix + code


def _check_struct_counts(library: str) -> None:
    """See Note [Structs]."""
    structs = (_IDIOMS / "internal/Structs.kt").read_text(encoding="utf-8")
    limit = int(re.findall(r"STRUCTS_PER_CALL = (\d+)", structs)[0])
    for name, parameters in re.findall(r"external fun (\w+)\(([^)]*)\)", library):
        if max(parameters.count("RustBuffer"), parameters.count("ForeignBytes")) > limit:
            raise UnexpectedOutput(f"{name} takes more than {limit} structs of one type: raise STRUCTS_PER_CALL")


def _plumbing(source: Declaration, callbacks: set[str]) -> str:
    if (name := source.name.removeprefix("FfiConverterType")) in callbacks:
        return f"internal object {source.name} : CallbackConverter<{name}>()"
    code = source.code.replace("(UniffiWithHandle, value)", "(RawHandle(value))")
    if source.name.endswith("UniffiLib"):
        code = replace(code, r"Native\.register\(([\w:.]+), findLibraryName\(.*?\)\)", r"registerNatives(\1)")
    if source.name == "UniffiLib":
        code = replace(code, r"internal val CLEANER.*?}", "")
        code = replace(code, r"(\.register\(this\)\s*)}", r"\1forwardLogs()\n}")
        code = replace(code, r"uniffiCallbackInterfaceBody\.register", r"keepBodyThreadsAttached()\n\g<0>")
        code = replace(code, r"(rustbuffer_alloc\([^)]*\)): RustBuffer\.ByValue", r"\1: Allocation")
        _check_struct_counts(code)
    elif source.name == "UniffiRustCallStatusBuffer":
        code = replace(code, r"UniffiRustCallStatus\(\)\.size\(\)", r"explainingLoadFailure { \g<0> }")
    elif source.name == "RustBuffer":
        code = replace(code, r"(fun alloc\([^)]*\) =).*?(?=internal fun)", r"\1 Arguments.allocate(size.toLong())\n")
    elif source.name == "uniffiCallbackInterfaceBody":
        code = replace(code, r"\S+\.handleMap\.remove\(handle\)", r"(\g<0> as WeakBody).release()")
    elif source.name == "FfiConverterString":
        code = replace(code, r"encode\(CharBuffer\.wrap\(value\)\)", "encodeOrRefuse(value)")
    modifiers = re.sub(r"\b(public|private|internal) ", "", source.prefix)
    return f"internal {modifiers}{code}"


def tailor(udl: str, generated: str) -> tuple[str, str]:
    """The public declarations, and the internal ones."""
    written = set(re.findall(r"\[ByMutRef\] bytes (\w+)", udl))
    if clash := written & set(re.findall(r"\[ByRef\] bytes (\w+)", udl)):
        raise UnexpectedOutput(f"name the UDL's [ByRef] and [ByMutRef] parameters differently: {clash}")
    callbacks = set(re.findall(r"WithForeign\]\s*interface (\w+)", udl))

    for error in ("Cuda", "Request"):
        generated = replace(generated, rf"(?<=uniffiRustCallWithError\(){error}Exception\b", f"{error}Errors")
        generated = replace(generated, rf"{error}Exception\.ErrorHandler", f"{error}Errors")
    generated = replace(generated, r"(?<!class )\bInternalException\b", "CudaException.Internal")
    generated = replace(generated, r"\bcushare\.(?=[A-Z])", "")
    everything = {source.name: source for source in declarations(generated)}

    public, internal = [], []
    for name, source in everything.items():
        if name in rules.REPLACED or name.removesuffix("Impl") in callbacks - {name}:
            continue
        if name.endswith("Interface") and name.removesuffix("Interface") in everything:
            continue
        if name in callbacks:
            code = replace(source.code, "companion object", "")
            if sum(member.kind == "fun" for member in declarations(source.inside("{"))) == 1:
                code = f"fun {code}"
        elif f"{name}Interface" in everything:
            code = _class(source, everything[f"{name}Interface"], written)
        elif source.kind == "fun" and "uniffi_cushare_fn_func_" in source.code:
            public.append(callables.function(source, source, "", written))
            continue
        elif "data" in source.prefix.split():
            code = _record(source)
        elif {"enum", "sealed"} & set(source.prefix.split()):
            code = _enum_or_error(source)
        else:
            internal.append(_plumbing(source, callbacks))
            continue
        if name in rules.HIDDEN_TYPES:
            internal.append(f"internal {code}")
        else:
            public.append(f"{source.doc}\n{code}")
    # `Size` and `Address` are only Long by other names, and would be the SDK's for ever.
    return _spell_out("\n\n".join(public)), _spell_out("\n\n".join(internal))


def _spell_out(code: str) -> str:
    return re.sub(r"(?<=[:,] )(Size|Address)\b|(?<=<)(Size|Address)\b", "Long", code)


def main() -> None:
    udl, generated, out = map(Path, sys.argv[1:])
    text = generated.read_text(encoding="utf-8")
    public, internal = tailor(udl.read_text(encoding="utf-8"), text)
    imports = "\n".join(re.findall(r"^import (?:com\.sun|java)\..*", text, re.M))
    note = "// Generated from src/cushare.udl by UniFFI and bindings/kotlin/generate. Do not edit.\n"
    out.mkdir(parents=True, exist_ok=True)
    (out / "Interface.kt").write_text(
        f'{note}@file:JvmName("Cushare")\n@file:JvmMultifileClass\n\n'
        f"package cushare\n\nimport cushare.internal.*\n\n{public}\n",
        encoding="utf-8",
    )
    (out / "Plumbing.kt").write_text(
        f"{note}package cushare.internal\n\nimport cushare.*\n{imports}\n\n{internal}\n", encoding="utf-8"
    )


if __name__ == "__main__":
    main()
