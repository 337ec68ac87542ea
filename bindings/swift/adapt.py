"""Turns UniFFI's stock Swift into the generated half of the Cushare module: adapt.py STOCK OUTPUT.

UniFFI has no settings for what this does. It makes the plumbing internal, gives methods their Swift names, uses Int
for every integer, and hands over to Sources/Cushare/Bridge the parts that would trap, copy or ignore cancellation.
A method that no table names comes through with UniFFI's name. A rule that matches nothing is an error, so a change in
the interface or in UniFFI's output cannot pass unnoticed.
"""

import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

# Swift names, keyed by UniFFI's. One with no parentheses is a property.
NAMES = {
    "addNvrtcFolder": "addNvrtcFolder(_:)",
    "addOnnxruntimeFolder": "addOnnxruntimeFolder(_:)",
    "useDriver": "useDriver(_:)",
    "Buffer.address": "address",
    "Buffer.context": "context",
    "Buffer.copyFrom": "copy(from:)",
    "Buffer.copyFromPinned": "copy(from:)",
    "Buffer.copyToPinned": "copy(to:)",
    "Buffer.fillPattern": "fill(pattern:)",
    "Buffer.isReadonly": "isReadonly",
    "Buffer.layout": "layout",
    "Buffer.nbytes": "nbytes",
    "Buffer.read": "readBytes(into:)",
    "Buffer.useOn": "use(on:)",
    "Buffer.withLayout": "withLayout(_:)",
    "Buffer.write": "writeBytes(_:)",
    "Context.compile": "compile(_:options:)",
    "Context.device": "device",
    "Context.handle": "handle",
    "Context.loadFile": "load(path:)",
    "Context.loadImage": "loadBytes(_:)",
    "Context.setCurrentStream": "setCurrentStream(_:)",
    "Context.threadStream": "threadStream(_:)",
    "Context.upload": "uploadBytes(_:)",
    "Event.elapsedMs": "elapsedMs(to:)",
    "Event.handle": "handle",
    "Event.isDone": "isDone",
    "Job.readOutput": "readOutput(request:output:into:)",
    "Kernel.handle": "handle",
    "Kernel.isCooperative": "isCooperative",
    "Kernel.launchWith": "launch(grid:block:arguments:sharedBytes:)",
    "Kernel.name": "name",
    "Kernel.parameterSizes": "parameterSizes",
    "Lane.hasOutputLayouts": "hasOutputLayouts",
    "Lane.index": "index",
    "Lane.input": "input",
    "Lane.inputs": "inputs",
    "Lane.isCapturing": "isCapturing",
    "Lane.offsets": "offsets",
    "Lane.output": "output",
    "Lane.outputs": "outputs",
    "Lane.positions": "positions",
    "Lane.setOutputLayouts": "setOutputLayouts(_:)",
    "Lane.shape": "shape",
    "Lane.signature": "signature",
    "Lane.stream": "stream",
    "Lease.lane": "lane",
    "Lease.pinnedInput": "pinnedInput(_:)",
    "Lease.pinnedOutput": "pinnedOutput(_:)",
    "Lease.readOutput": "readOutputBytes(_:into:)",
    "Lease.writeInput": "writeInputBytes(_:from:)",
    "Module.kernel": "kernel(_:)",
    "Module.variable": "variable(_:)",
    "PinnedBuffer.address": "address",
    "PinnedBuffer.nbytes": "nbytes",
    "PinnedBuffer.read": "readBytes(into:)",
    "PinnedBuffer.write": "writeBytes(_:)",
    "Pipeline.acquire": "acquire(_:keepOnDevice:)",
    "Pipeline.acquireAsync": "acquire(_:keepOnDevice:)",
    "Pipeline.finishAsync": "finish()",
    "Pipeline.inputs": "inputs",
    "Pipeline.maxSizes": "maxSizes",
    "Pipeline.outputs": "outputs",
    "Pipeline.runBytes": "runBytes(_:into:signature:)",
    "Pipeline.runManyBytes": "runManyBytes(_:into:batch:)",
    "Pipeline.warmUp": "warmUp(_:keepOnDevice:)",
    "Pipeline.warmUpMany": "warmUpMany(_:)",
    "Simulator.callCount": "callCount(_:)",
    "Simulator.failCall": "failCall(_:nth:code:)",
    "Simulator.hold": "hold(_:)",
    "Simulator.resume": "resume(_:)",
    "Stream.context": "context",
    "Stream.handle": "handle",
    "Stream.isDone": "isDone",
    "Stream.priority": "priority",
    "Stream.record": "record(_:)",
    "Stream.waitEvent": "wait(for:)",
    "Stream.waitStream": "wait(for:)",
}

# What Swift offers as closures instead, and the plumbing.
INTERNAL = re.compile(
    r"(Block|Body|Cause|Logger|TaskStreams)(Impl)?|CallbackError|Scope|\w+Scope|callPinned|setLogger|setTaskStreams"
    r"|Job|JobInput|JobRequest|Pipeline\.job"
    r"|\w+\.(scope|bind|uniffiCloneHandle)|(FfiConverter|[Uu]niffi)\w*"
)

# What Sources/Cushare/Bridge defines instead.
REPLACED = {
    "FfiConverterByMutRefBytes",
    "FfiConverterByRefBytes",
    "FfiConverterInt32",
    "FfiConverterInt64",
    "FfiConverterTypeCudaError",
    "FfiConverterTypeCudaError_lift",
    "FfiConverterTypeCudaError_lower",
    "FfiConverterTypeRequestError",
    "FfiConverterTypeRequestError_lift",
    "FfiConverterTypeRequestError_lower",
    "RequestError",
    "createWriter",
    "makeRustCall",
    "rustCall",
    "rustCallWithError",
    "uniffiCheckCallStatus",
    "uniffiEnsureCushareInitialized",
    "uniffiFutureContinuationCallback",
    "uniffiRustCallAsync",
}

DECLARATION = re.compile(
    r"^(?:@Sendable )?(?:(public|open|fileprivate|private)\s+)?(?:final )?"
    r"(class|struct|enum|protocol|extension|func) (\w+)",
    re.MULTILINE,
)
METHOD = re.compile(
    r"^(?:open|public) (static )?func (\w+)\((.*?)\)(async )?(throws)? *(?:-> (.+?))? *\{", re.MULTILINE
)
LEADING_COMMENTS = re.compile(r"(?:^/\*\*\n(?: \*.*\n)+|^//.*\n)*\Z", re.MULTILINE)

unused_rules = set(NAMES) | REPLACED


def edit(text: str, pattern: str, replacement: str | Callable[[re.Match[str]], str]) -> str:
    """Replaces every match, of which there must be one at least."""
    edited, count = re.subn(pattern, replacement, text, flags=re.MULTILINE)
    if count == 0:
        sys.exit(f"adapt.py: nothing in UniFFI's output matches {pattern!r}")
    return edited


def end_of_block(text: str, start: int) -> int:
    """The position after the brace that closes the first block from `start`."""
    depth = 0
    for token in re.compile(r'//[^\n]*|/\*.*?\*/|"[^"\n]*"|[{}]', re.DOTALL).finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if token[0] == "}" and depth == 0:
            return token.end()
    sys.exit("adapt.py: UniFFI's output has an unclosed brace")


def blocks(text: str, opening: re.Pattern[str]) -> Iterator[tuple[str, re.Match[str] | None, str]]:
    """Splits text into (what comes before, the opening, the whole block), and last what is left."""
    position = 0
    while match := opening.search(text, position):
        end = end_of_block(text, match.start())
        yield text[position : match.start()], match, text[match.start() : end]
        position = end
    yield text[position:], None, ""


def internal(text: str) -> str:
    text = re.sub(r"^( *(?:@Sendable |required )?)(?:public|open|fileprivate)\s+", r"\1", text, flags=re.MULTILINE)
    return re.sub(r"^private ", "", text, flags=re.MULTILINE)


def plain_integers(text: str) -> str:
    return re.sub(r"\b(Int32|Int64)\b", "Int", re.sub(r"\bInt(?:32|64)\((-?\d+)\)", r"\1", text))


def adapt_method(owner: str, match: re.Match[str], text: str) -> str:
    static, name, parameter_list, is_async, throws, result = (group or "" for group in match.groups())
    key = f"{owner}.{name}".lstrip(".")
    unused_rules.discard(key)
    body = text[len(match[0]) :]
    parameters = plain_integers(parameter_list).split(", ") if parameter_list else []
    for index, parameter in enumerate(parameters):
        label = parameter.partition(":")[0]
        if f"FfiConverterByMutRefBytes.lower(&{label})" in body:
            parameters[index] = f"{label}: UnsafeMutableRawBufferPointer"
        elif f"FfiConverterByRefBytes.lower({label})" in body:
            parameters[index] = f"{label}: UnsafeRawBufferPointer"
    body = re.sub(r"(FfiConverterBy(?:Mut)?RefBytes\.lower\()&?", r"try \1", body)

    access = "" if INTERNAL.fullmatch(key) or INTERNAL.fullmatch(owner) else "public "
    result = plain_integers(result)
    name, parenthesis, labels = NAMES.get(key, "close(" if name == "release" else f"{name}(").partition("(")
    if not parenthesis:
        return f"{access}var {name}: {result} {{ get {throws} {{{body} }}"
    if labels:
        parameters = [
            parameter if parameter.startswith(f"{label}:") else f"{label} {parameter}"
            for label, parameter in zip(labels.split(":")[:-1], parameters, strict=True)
        ]
    returns = f" -> {result}" if result else ""
    return f"{access}{static}func {name}({', '.join(parameters)}) {is_async}{throws}{returns} {{{body}"


def adapt_methods(owner: str, text: str) -> str:
    return "".join(
        before + (adapt_method(owner, match, block) if match else "") for before, match, block in blocks(text, METHOD)
    )


def adapt_class(name: str, text: str) -> str:
    text = edit(text, rf"\Aopen class {name}: ({name}Protocol, )?", f"public final class {name}: ")
    text = edit(text, r"^    public struct NoHandle \{\n.*\n    \}\n", "")
    text = edit(text, r"^    public init\(noHandle: NoHandle\) \{\n.*\n    \}\n", "")
    text = re.sub(r"^ *//.*\n", "", text, flags=re.MULTILINE)
    text = edit(text, r"^    (required )?public (?=init\(unsafeFromHandle|func uniffiCloneHandle)", "    ")
    # The stored handle would clash with the methods of that name.
    text = edit(text, r"(?<=private let )handle|(?<=self\.)handle|(?<=if )handle|(?<=\()handle(?=, \$0)", "rustHandle")
    text = re.sub(r"^public convenience init.*", lambda line: plain_integers(line[0]), text, flags=re.MULTILINE)
    return adapt_methods(name, text)


def error_kinds(text: str) -> str:
    """The cases of the flat error, without their message. CudaError itself is written by hand."""
    cases = text[text.index("{") : text.rindex("(message: String)")] + "(message: String)"
    cases = edit(cases, r"case (\w)(\w+)\(message: String\)", lambda case: f"case `{case[1].lower()}{case[2]}`")
    # A `catch` takes `Kind.closed` for a cast, so it needs each kind as a plain value too.
    values = edit(cases[1:], r"case (`\w+`)", r"public static var \1: Kind { .\1 }")
    kind = f"/// What went wrong.\npublic enum Kind: CaseIterable, Sendable {cases}\n}}"
    return f"extension CudaError {{\n{kind}{values}\n}}"


def adapt_declaration(match: re.Match[str], text: str) -> str:
    """What a top-level declaration becomes, which may be nothing."""
    access, kind, name = match.groups()
    if name in REPLACED or (kind == "protocol" and name.endswith("Protocol")):
        unused_rules.discard(name)
        return ""
    if name == "CudaError":
        return error_kinds(text) if kind == "enum" else ""
    if kind == "class" and access == "open":
        text = adapt_class(name, text)
    elif kind == "func":
        text = adapt_methods("", text)
    elif access == "public" and not INTERNAL.fullmatch(name):
        text = plain_integers(text)
    return text if access in ("public", "open") and not INTERNAL.fullmatch(name) else internal(text)


def swift_spelling(comment: re.Match[str]) -> str:
    """Spells the names in a documentation comment as Swift does."""
    return re.sub(r"`[a-z_]+`", lambda name: re.sub(r"_(\w)", lambda word: word[1].upper(), name[0]), comment[0])


def adapt(stock: str) -> str:
    text = edit(stock, r"^ *#if swift\(>=5\.8\)\n *@_documentation\(visibility: private\)\n *#endif\n", "")
    text = edit(text, r"^#if canImport\(CushareFFI\)\nimport CushareFFI\n#endif", "internal import CushareFFI")
    text = edit(text, r"^(fileprivate|private) let (CALL_|initializationResult)", r"let \2")
    text = edit(text, r"^fileprivate let uniffiContinuationHandleMap .*\n", "")
    text = edit(text, r"^public typealias Size = Int64\n", "")
    text = edit(text, r"\bSize\b|(?<=typealias SwiftType = )Int(32|64)(?=\?)", "Int")
    text = edit(text, r"^( *)freeFunc: (\w+)_free_(\w+),", r"\1cancelFunc: \2_cancel_\3,\n\g<0>")
    # The body goes last, so that it can be a trailing closure.
    text = edit(text, r"body: Body, (.*)\)throws", r"\1, body: @escaping @Sendable (Lane) throws -> Void)throws")
    # UniFFI makes a static method of every constructor but the first.
    text = edit(
        text,
        r"static func withOptions\((.*), body: Body\)throws .*\n +return try +FfiConverterTypePipeline_lift\(",
        r"convenience init(\1, body: @escaping @Sendable (Lane) throws -> Void)throws {\nself.init(unsafeFromHandle: ",
    )
    text = edit(
        text,
        r"static func fromOnnx\((.*), path: (.*)\)throws .*\n +return try +FfiConverterTypePipeline_lift\(",
        r"convenience init(\1, onnx path: \2 = PipelineOptions())throws {\nself.init(unsafeFromHandle: ",
    )
    # An extension cannot add a stored property.
    text = edit(text, r"^open class Pipeline: .*\n", r"\g<0>    let outputNames = OutputNames()\n")
    text = edit(text, r"Body_lower\(body\)", "Body_lower(ClosureBody(body))")
    text = edit(text, r"(?<!func )FfiConverterType(CudaError|RequestError)_lift", r"lift\1")
    text = edit(text, r"^ +\* .*", swift_spelling)

    parts = []
    for before, match, block in blocks(text, DECLARATION):
        adapted = adapt_declaration(match, block) if match else ""
        parts.append(before + adapted if adapted else LEADING_COMMENTS.sub("", before))
    if unused_rules:
        sys.exit(f"adapt.py: these rules match nothing: {', '.join(sorted(unused_rules))}")
    return "".join(parts)


if __name__ == "__main__":
    source, output = map(Path, sys.argv[1:])
    output.write_text(adapt(source.read_text(encoding="utf-8")), encoding="utf-8")
