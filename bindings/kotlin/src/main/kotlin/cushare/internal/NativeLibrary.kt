package cushare.internal

import com.sun.jna.Library
import com.sun.jna.Native
import com.sun.jna.NativeLibrary
import com.sun.jna.Pointer
import cushare.nativeInterfaceDigest
import java.util.UUID

/** The Rust library, which JNA unpacks from the jar unless the library path has it. */
private val library: NativeLibrary by lazy {
    val name = System.getProperty("uniffi.component.cushare.libraryOverride") ?: "cushare"
    // JNA shares a library between callers whose options print alike, as two class loaders may.
    val options = mapOf(Library.OPTION_CLASSLOADER to Functions::class.java.classLoader, "copy" to UUID.randomUUID())
    val loaded = explainingLoadFailure { NativeLibrary.getInstance(name, options) }
    claim(loaded)
    // Rust's threads run the library's code, and call these classes, until exit. So neither may ever be unloaded.
    cleaner.register(Runtime.getRuntime()) { loaded.close() }
    loaded
}

/** Binds the `external` functions of [functions]. */
internal fun registerNatives(functions: Class<*>) = Native.register(functions, library)

internal fun addressOf(function: String): Long = Pointer.nativeValue(library.getFunction(function))

/** A library from the library path may have been built for another version of this jar. */
internal fun requireInterface(digest: Long) {
    if (nativeInterfaceDigest() != digest) {
        throw UnsatisfiedLinkError("${library.file} is of another version than this jar: take it off the library path")
    }
}

/** Runs [load], which may be the first use of JNA, and so unpack that library too. */
internal fun <T> explainingLoadFailure(load: () -> T): T =
    try {
        load()
    } catch (failure: UnsatisfiedLinkError) {
        // glibc's words for code on a file system that is mounted noexec.
        if ("failed to map segment" !in failure.message.orEmpty()) throw failure
        throw UnsatisfiedLinkError(
            "cushare's native code was unpacked into a folder that is mounted noexec: start Java with " +
                "-Djna.tmpdir=FOLDER, naming a writable one that allows execution",
        ).initCause(failure)
    }

/**
 * A copy of the library has one table of callbacks. A second class loader that shared it would take over the first's
 * bodies. System properties are the one place that every loader sees.
 */
private fun claim(loaded: NativeLibrary) {
    val address = Pointer.nativeValue(loaded.getFunction("ffi_cushare_rustbuffer_alloc"))
    if (System.getProperties().putIfAbsent("cushare.library.${address.toString(16)}", loaded.name) != null) {
        throw UnsatisfiedLinkError(
            "another class loader already uses this copy of libcushare.so: take it off the library path, so that " +
                "each loader unpacks its own from the jar, or put the jar in a loader that they share",
        )
    }
}
