package cushare.internal

import cushare.CudaException
import cushare.Stream
import cushare.nativeSetTaskStreams
import kotlinx.coroutines.ThreadContextElement
import java.util.concurrent.atomic.AtomicReference
import java.util.concurrent.locks.ReentrantLock
import kotlin.concurrent.withLock
import kotlin.coroutines.CoroutineContext

/** Makes [stream] current on whichever thread runs the coroutine, for as long as it runs there. */
internal class StreamElement(val stream: Stream) : ThreadContextElement<AtomicReference<AutoCloseable?>> {
    /** Elements of one CUDA context replace each other, and those of different contexts add up. */
    data class Key(val context: Long) : CoroutineContext.Key<StreamElement>

    override val key = Key(stream.context.use { it.handle })

    override fun updateThreadContext(context: CoroutineContext) = AtomicReference(bind() ?: Announced.add(this))

    // The coroutine library can restore one state twice, the second time on another thread.
    override fun restoreThreadContext(context: CoroutineContext, oldState: AtomicReference<AutoCloseable?>) {
        oldState.getAndSet(null)?.close()
    }

    /**
     * Binds the stream to the OS thread, if this thread will stay on it: see Note [Virtual threads]. A failure must
     * not escape into the dispatcher; once announced instead, the stream fails the coroutine's next use of it.
     */
    private fun bind(): AutoCloseable? {
        if (currentPin() == Pin.NONE) return null
        val scope = try {
            stream.nativeBind()
        } catch (_: CudaException) {
            return null
        }
        return AutoCloseable {
            try {
                scope.finish()
            } catch (failure: CudaException) {
                System.getLogger("cushare").log(System.Logger.Level.WARNING, "could not unbind $stream", failure)
            }
        }
    }

    override fun toString() = "StreamElement($stream)"
}

/** Streams that Rust asks for, call by call. That slows every thread's calls, so it asks only while there are any. */
internal object Announced : TaskStreams {
    private val elements = ThreadLocal.withInitial { emptyList<StreamElement>() }
    private val lock = ReentrantLock()
    private var count = 0

    fun add(element: StreamElement): AutoCloseable {
        lock.withLock { if (count++ == 0) nativeSetTaskStreams(this) }
        val outer = elements.get()
        elements.set(outer + element)
        return AutoCloseable {
            elements.set(outer)
            lock.withLock { if (--count == 0) nativeSetTaskStreams(null) }
        }
    }

    /** [call], made to see this thread's streams on whichever thread it runs while this one waits. */
    fun <T> carriedInto(call: () -> T): () -> T {
        val carried = elements.get()
        return {
            elements.set(carried)
            try {
                call()
            } finally {
                elements.remove()
            }
        }
    }

    override fun streamFor(context: Long): Stream? = elements.get().lastOrNull { it.key.context == context }?.stream
}
