package cushare.internal

import com.sun.jna.Callback
import com.sun.jna.CallbackReference
import com.sun.jna.CallbackThreadInitializer
import com.sun.jna.Memory
import com.sun.jna.Native
import com.sun.jna.Pointer
import cushare.Body
import cushare.Lane
import cushare.nativeSetLogger
import java.lang.ref.WeakReference
import java.util.concurrent.ConcurrentHashMap
import java.util.concurrent.atomic.AtomicLong

/** Objects that Rust refers to by number. UniFFI takes an odd number for one of ours. */
internal open class HandleTable<T : Any> {
    private val objects = ConcurrentHashMap<Long, T>()
    private val next = AtomicLong(1)

    fun insert(value: T): Long = next.getAndAdd(2).also { objects[it] = value }

    fun get(handle: Long): T = objects.getValue(handle)

    fun remove(handle: Long): T = checkNotNull(objects.remove(handle))
}

internal fun interface FreeCallback : Callback {
    fun callback(handle: Long)
}

internal fun interface CloneCallback : Callback {
    fun callback(handle: Long): Long
}

/** Kotlin's implementations of one of the UDL's traits, with the functions through which Rust calls them. */
internal abstract class CallbackTable<T : Any>(vararg methods: Callback) : HandleTable<T>() {
    private val free = FreeCallback { handle -> (remove(handle) as? WeakBody)?.release() }
    private val clone = CloneCallback { handle -> insert(get(handle)) }
    private val functions = listOf(free, clone) + methods
    private val memory = Memory(functions.size.toLong() * Native.POINTER_SIZE)

    fun toNative(): Pointer {
        // A Rust thread that calls bodies stays attached to the JVM between calls, as a daemon.
        val asDaemon = CallbackThreadInitializer(true, false, "cushare-lane")
        for ((index, function) in functions.withIndex()) {
            if (function is BodyEnqueueCallback) Native.setCallbackThreadInitializer(function, asDaemon)
            memory.setPointer(index.toLong() * Native.POINTER_SIZE, CallbackReference.getFunctionPointer(function))
        }
        return memory
    }
}

/** A pipeline's body, which the Pipeline, its leases and its jobs keep until Rust has finished with it. */
internal class KeptBody(@Volatile var body: Body?)

/** What Rust holds in place of the body, so that one which refers to its owner is a cycle that the collector sees. */
internal class WeakBody(kept: KeptBody) : Body {
    private val kept = WeakReference(kept)

    override fun enqueue(lane: Lane) {
        val body = checkNotNull(kept.get()?.body) { "the pipeline was collected" }
        pinnedBy(Pin.SCOPE) { body.enqueue(lane) }
    }

    fun release() {
        kept.get()?.body = null
    }
}

private object SystemLogger : Logger {
    override fun warn(text: String) = System.getLogger("cushare").log(System.Logger.Level.WARNING, text)

    override fun info(text: String) = System.getLogger("cushare").log(System.Logger.Level.INFO, text)
}

internal fun forwardLogs() = nativeSetLogger(SystemLogger)
