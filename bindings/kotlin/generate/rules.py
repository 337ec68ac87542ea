"""What the UDL cannot say about the Kotlin interface. Whatever is not named here is public, as a method."""

# Types that only the hand-written layer uses.
HIDDEN_TYPES = {
    "Block",
    "CallbackException",
    "Cause",
    "Job",
    "JobInput",
    "JobRequest",
    "Logger",
    "RequestException",
    "Scope",
    "TaskStreams",
}

# Calls that the hand-written layer wraps. Each becomes internal, and `scope` is renamed `nativeScope`.
WRAPPED = {
    "callPinned",
    "deviceScope",
    "preserveScope",
    "requiredScope",
    "setLogger",
    "setTaskStreams",
    "Context.scope",
    "Context.setCurrentStream",
    "Pipeline.job",
    "Pipeline.runBytes",
    "Pipeline.runManyBytes",
    "Stream.bind",
    "Stream.scope",
}

# Named constructors that are plain ones in Kotlin.
UNNAMED_CONSTRUCTORS = {"Pipeline.withOptions"}

# Blocking calls that a virtual thread makes through their async form: see Note [Virtual threads].
PARKING = {
    "Event.synchronize": "finished",
    "Job.run": "runAsync",
    "Pipeline.acquire": "acquireAsync",
    "Pipeline.finish": "finishAsync",
    "Stream.synchronize": "finished",
}

# Blocking calls that have no such form, each with the `Offloader` that makes it for a virtual thread.
OFFLOADED = {
    "diagnose": "deviceWaits",
    "diagnoseOnnxruntime": "deviceWaits",
    "drain": "deviceWaits",
    "Buffer.read": "deviceWaits",
    "Buffer.write": "deviceWaits",
    "Context.compile": "deviceWaits",
    "Context.loadFile": "deviceWaits",
    "Context.loadImage": "deviceWaits",
    "Context.synchronize": "deviceWaits",
    "Context.trim": "deviceWaits",
    "Context.upload": "deviceWaits",
    "Event.elapsedMs": "deviceWaits",
    "Module.kernel": "deviceWaits",
    "Module.variable": "deviceWaits",
    "PinnedBuffer.read": "deviceWaits",
    "PinnedBuffer.synchronize": "deviceWaits",
    "PinnedBuffer.write": "deviceWaits",
    "Pipeline.fromOnnx": "deviceWaits",
    "Pipeline.runManyBytes": "laneWaits",
    "Pipeline.warmUp": "laneWaits",
    "Pipeline.warmUpAll": "laneWaits",
    "Pipeline.warmUpMany": "laneWaits",
}

# Hand-written steps that come before a call. Those of a class come before each of its calls.
PRELUDES = {
    "Lease": "markUsed()",
    "Lease.pinnedOutput": "parkUntilFinished()",
    "Lease.readOutput": "beforeReading(index, out)",
    "Lease.submit": "beforeSubmitting()",
    "Lease.synchronize": "parkUntilFinished()",
    "Lease.writeInput": "beforeWriting(index, data)",
}

# Hand-written steps that are given a call's result, as `it`.
POSTLUDES = {
    "Pipeline.acquire": "it.acquired(signature)",
    "Pipeline.acquireAsync": "it.acquired(signature, kotlin.coroutines.coroutineContext[kotlinx.coroutines.Job])",
}

PROPERTIES = {
    "Buffer": {"address", "context", "isReadonly", "layout", "nbytes"},
    "Context": {"device", "handle"},
    "Event": {"handle", "isDone"},
    "Kernel": {"handle", "isCooperative", "name", "parameterSizes"},
    "Lane": {
        "hasOutputLayouts",
        "index",
        "input",
        "inputs",
        "isCapturing",
        "offsets",
        "output",
        "outputs",
        "positions",
        "shape",
        "signature",
        "stream",
    },
    "Lease": {"lane"},
    "PinnedBuffer": {"address", "nbytes"},
    "Pipeline": {"inputs", "maxSizes", "outputs"},
    "Stream": {"context", "handle", "isDone", "priority"},
}

# Records that only the SDK makes. Their constructors are hidden, so that they can gain fields.
REPORTS = {
    "DeviceInfo",
    "Finding",
    "HealthReport",
    "Histogram",
    "PipelineMetrics",
    "PipelineStats",
    "SimulatorCounts",
    "Stats",
}

# Records that Java makes with a hand-written `<Name>Builder`, in place of a constructor for each default.
BUILT = {"PipelineOptions"}

# More constructors for the other records.
CONSTRUCTORS = {
    "ArraySpec": """
        /** Each axis is a String, which names one whose size varies between requests, or an Int or a Long. */
        @JvmOverloads constructor(
            name: String,
            element: ElementType,
            vararg shape: Comparable<*>,
            values: IntRange? = null,
            isOptional: Boolean = false,
        ) : this(name, element, shape.map { axisOf(name, it) }, values?.let(::valueRangeOf), isOptional)""",
    "Dim3": "@JvmOverloads constructor(x: Int, y: Int = 1, z: Int = 1) : this(x.toLong(), y.toLong(), z.toLong())",
    "Layout": "constructor(element: ElementType, vararg shape: Int) : this(element, shape.map(Int::toLong))",
    "Signature": "constructor(input: Layout, output: Layout) : this(listOf(input), listOf(output))",
}

# Each call that takes `bytes` also takes these arrays, except for the calls whose bytes are never numbers.
ARRAYS = ("Byte", "Short", "Int", "Long", "Float", "Double")
BYTES_ONLY = {"Context.loadImage", "Buffer.fillPattern"}

# Calls whose one string names a file or a folder, and which also take a `Path`.
TAKING_PATHS = {"addNvrtcFolder", "addOnnxruntimeFolder", "Pipeline.fromOnnx"}

# Defaults that the UDL cannot write, by the parameter's type.
DEFAULTS = {"Pipeline.fromOnnx": {"PipelineOptions": "PipelineOptions()"}}

# UniFFI's own helpers that src/main/kotlin/cushare/internal replaces, or that nothing uses.
REPLACED = {
    "Address",
    "Disposable",
    "FfiConverterByRefBytes",
    "FfiConverterCallbackInterface",
    "InternalException",
    "JavaLangRefCleanable",
    "JavaLangRefCleaner",
    "NoHandle",
    "Size",
    "UniffiCleaner",
    "UniffiJnaCleanable",
    "UniffiJnaCleaner",
    "UniffiWithHandle",
    "create",
    "findLibraryName",
    "uniffiContinuationHandleMap",
    "uniffiRustCallAsync",
    "uniffiRustFutureContinuationCallbackImpl",
    "uniffiTraitInterfaceCallWithError",
    "use",
}
