package cushare

import cushare.internal.Pin
import cushare.internal.currentPin
import cushare.internal.nameOnDisk
import cushare.internal.scoped
import java.nio.file.Path

/** What Kotlin adds to [Context]. */
sealed class ContextIdioms {
    private val self get() = this as Context

    /** Runs [block] with this context current, for other CUDA libraries, and then restores the earlier one. */
    fun <T> scope(block: () -> T): T = scoped(self::nativeScope, block)

    /** The same, for a Java lambda that returns nothing. */
    fun scope(block: Runnable): Unit = scope<Unit> { block.run() }

    /**
     * Replaces this thread's current stream, until the enclosing stream scope ends if there is one.
     * A virtual thread needs that scope, since it shares its OS thread with others.
     */
    fun setCurrentStream(stream: Stream) {
        if ((currentPin() ?: Pin.STREAM_SCOPE) != Pin.STREAM_SCOPE) {
            throw CudaException.WrongThread(
                "setCurrentStream on a virtual thread would change the stream of others: use stream.scope { }",
            )
        }
        self.nativeSetCurrentStream(stream)
    }

    /** Loads PTX text. The driver waits for every stream while it loads. */
    fun load(ptx: String): Module = self.loadImage(ptx.toByteArray())

    /** Loads a file of PTX, a cubin or a fatbin, or compiles a `.cu` file. */
    fun load(path: Path): Module = self.loadFile(path.nameOnDisk(remedy = "pass its bytes to loadImage"))
}
