package cushare.internal

import cushare.CudaException
import java.lang.invoke.MethodHandle
import java.lang.invoke.MethodHandles
import java.lang.invoke.MethodType.methodType
import java.nio.Buffer
import java.nio.ByteBuffer

// Note [Arenas]: a plain direct buffer's memory lives for as long as the buffer is reachable. An Arena's is freed when
// any thread closes it, and only the JDK's own copies are safe from that. So Rust is never given its address.

/** `MemorySegment.ofBuffer(buffer).scope()`, on a JDK that has it. */
private val scopeOf: MethodHandle? =
    try {
        val segment = Class.forName("java.lang.foreign.MemorySegment")
        val lookup = MethodHandles.publicLookup()
        val ofBuffer = lookup.findStatic(segment, "ofBuffer", methodType(segment, Buffer::class.java))
        MethodHandles.filterReturnValue(ofBuffer, lookup.unreflect(segment.getMethod("scope")))
            .asType(methodType(Any::class.java, Buffer::class.java))
    } catch (_: ReflectiveOperationException) {
        null
    }

private fun scopeClassOf(buffer: Buffer): Class<*>? = scopeOf?.let { (it.invokeExact(buffer) as Any).javaClass }

private val plainScopeClass = scopeClassOf(ByteBuffer.allocateDirect(1))

/** A scope does not say whether it can be closed, but one that can is of another class than a plain buffer's. */
internal val Buffer.belongsToArena: Boolean get() = isDirect && scopeClassOf(this) != plainScopeClass

/** Runs [copy], and gives the JDK's refusal to touch an Arena's memory as one of the SDK's errors. */
internal inline fun checkingArenas(copy: () -> Unit) {
    try {
        copy()
    } catch (failure: RuntimeException) {
        throw arenaErrorFor(failure)?.initCause(failure) ?: failure
    }
}

internal fun arenaErrorFor(failure: RuntimeException): CudaException? =
    when {
        failure is IllegalStateException ->
            CudaException.Closed("a buffer's Arena was closed: keep it open until the call, or its future, is done")

        failure.javaClass.name == "java.lang.WrongThreadException" -> CudaException.WrongThread(
            "a buffer's Arena is confined to another thread: use Arena.ofShared() with futures and coroutines",
        )

        else -> null
    }
