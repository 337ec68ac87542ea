package cushare.internal

import cushare.CudaException
import java.nio.file.FileSystems
import java.nio.file.Path

/** The name by which Rust can open this path. One inside a jar has none. */
internal fun Path.nameOnDisk(remedy: String = "copy it to one"): String {
    if (fileSystem != FileSystems.getDefault()) {
        throw CudaException.InvalidArgument("${toUri()} is not a file on disk: $remedy")
    }
    return toString()
}
