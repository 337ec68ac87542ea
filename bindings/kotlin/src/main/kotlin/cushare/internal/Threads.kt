package cushare.internal

import cushare.nativeCallPinned
import kotlinx.coroutines.asCoroutineDispatcher
import java.lang.invoke.MethodHandle
import java.lang.invoke.MethodHandles
import java.lang.invoke.MethodType
import java.util.concurrent.ConcurrentLinkedQueue
import java.util.concurrent.Executor
import java.util.concurrent.Semaphore
import kotlin.coroutines.Continuation
import kotlin.coroutines.startCoroutine

// Note [Virtual threads]: CUDA's current context, and the SDK's current stream, belong to the OS thread. A virtual
// thread can change OS thread whenever it blocks, unless there is a native frame on its stack. So there a scope's
// block is called back from Rust. A wait inside Rust is beneath a native frame too, and enough of those would leave
// no carrier for the threads that they wait for. So outside a scope or a body, a wait parks in the JVM instead: on the
// call's async form if it has one, and otherwise while a platform thread makes the call.

/** `Thread.isVirtual`, which JDK 17 lacks. */
private val isVirtual: MethodHandle? =
    runCatching {
        val type = MethodType.methodType(Boolean::class.java)
        MethodHandles.publicLookup().findVirtual(Thread::class.java, "isVirtual", type)
    }.getOrNull()

/** What holds a virtual thread on its OS thread. */
internal enum class Pin { NONE, SCOPE, STREAM_SCOPE }

private val pins = ThreadLocal.withInitial { Pin.NONE }

/** What holds this thread on its OS thread, or null for a platform thread, which needs nothing. */
internal fun currentPin(): Pin? =
    if (isVirtual != null && isVirtual.invokeExact(Thread.currentThread()) as Boolean) pins.get() else null

/** Whether this is a virtual thread that gives up its carrier when it parks. */
internal fun canPark(): Boolean = currentPin() == Pin.NONE

/**
 * Runs [block] on this thread, and parks whenever it suspends. Unlike `runBlocking`, it runs no other coroutine
 * meanwhile, and leaves an interrupt for later, as a wait inside Rust does.
 */
internal fun <T> parking(block: suspend () -> T): T {
    val steps = ConcurrentLinkedQueue<Runnable>()
    val stepsReady = Semaphore(0)
    val thisThread = Executor { step ->
        steps.add(step)
        stepsReady.release()
    }
    var outcome: Result<T>? = null
    block.startCoroutine(Continuation(thisThread.asCoroutineDispatcher()) { outcome = it })
    while (true) {
        stepsReady.acquireUninterruptibly()
        steps.remove().run()
        val result = outcome ?: continue
        return result.getOrThrow()
    }
}

/** Ends a scope that nothing else refers to, and spares the collector the freeing of its handle. */
internal fun Scope.finish() =
    try {
        end()
    } finally {
        cleanable.clean()
    }

/** Runs [block] within the scope that [begin] opens, all on one OS thread. */
internal fun <T> scoped(begin: () -> Scope, block: () -> T, kind: Pin = Pin.SCOPE): T {
    fun enterAndLeave(): T = AutoCloseable(begin()::finish).use { block() }

    if (!canPark()) return pinnedBy(kind, ::enterAndLeave)
    var outcome: Result<T>? = null
    nativeCallPinned { outcome = runCatching { pinnedBy(kind, ::enterAndLeave) } }
    return checkNotNull(outcome).getOrThrow()
}

/** Runs [block], which is beneath a native frame if this is a virtual thread, and notes that meanwhile. */
internal fun <T> pinnedBy(kind: Pin, block: () -> T): T {
    val outer = currentPin() ?: return block()
    pins.set(maxOf(outer, kind))
    try {
        return block()
    } finally {
        pins.set(outer)
    }
}
