package cushare.internal

import com.sun.jna.CallbackThreadInitializer
import com.sun.jna.Native
import cushare.Body
import cushare.CudaException
import cushare.Lane
import cushare.nativeSetLogger
import java.lang.ref.WeakReference
import java.nio.ByteBuffer

/** Hands Kotlin's implementations of a callback interface to Rust, which has none of its own to hand back. */
internal abstract class CallbackConverter<T : Any> : FfiConverter<T, Long> {
    val handleMap = UniffiHandleMap<T>()

    override fun lower(value: T): Long = handleMap.insert(value)

    override fun lift(value: Long): T = handleMap.remove(value)

    override fun read(buf: ByteBuffer): T = lift(buf.getLong())

    override fun allocationSize(value: T): ULong = Long.SIZE_BYTES.toULong()

    override fun write(value: T, buf: ByteBuffer) {
        buf.putLong(lower(value))
    }
}

/** A callback's exception, on its way through Rust to whichever caller it fails. */
private class Thrown(val failure: Throwable) : Cause {
    override fun isInterruption() = false
}

/** The round trip replaces text that is not valid Unicode, which Rust could not be given. */
private fun reasonFor(failure: Throwable): String = String(failure.toString().toByteArray())

internal fun <T> uniffiTraitInterfaceCallWithError(
    status: UniffiRustCallStatus,
    makeCall: () -> T,
    writeReturn: (T) -> Unit,
    lowerError: (CallbackException) -> RustBuffer.ByValue,
) {
    try {
        writeReturn(makeCall())
    } catch (failure: Throwable) {
        status.code = UNIFFI_CALL_ERROR
        // Copied, since the thread reuses the struct: see Note [Structs].
        status.error_buf.setValue(lowerError(CallbackException.Failed(reasonFor(failure), Thrown(failure))))
    }
}

internal object CudaErrors : UniffiRustCallStatusErrorHandler<CudaException> {
    override fun lift(error_buf: RustBuffer.ByValue): CudaException = FfiConverterTypeCudaError.lift(error_buf)
}

/** The errors of calls that may run a pipeline's body, which have its exception as their cause. */
internal object RequestErrors : UniffiRustCallStatusErrorHandler<CudaException> {
    override fun lift(error_buf: RustBuffer.ByValue): CudaException {
        val failed = FfiConverterTypeRequestError.lift(error_buf) as RequestException.Failed
        if (failed.thrown is Thrown) failed.error.initCause(failed.thrown.failure)
        return failed.error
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

/**
 * Keeps a Rust thread that calls bodies attached to the JVM between calls, as a daemon.
 * JNA heeds this only if it comes before the callback is handed to Rust.
 */
internal fun keepBodyThreadsAttached() {
    val asDaemon = CallbackThreadInitializer(true, false, "cushare-lane")
    Native.setCallbackThreadInitializer(uniffiCallbackInterfaceBody.enqueue, asDaemon)
}
