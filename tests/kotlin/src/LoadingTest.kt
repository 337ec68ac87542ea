package cushare.test

import com.sun.jna.Native
import cushare.Context
import cushare.HostArray
import cushare.Pipeline
import cushare.bench.resourceText
import kotlinx.coroutines.runBlocking
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertNotNull
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Assumptions.assumeTrue
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.assertThrows
import org.junit.jupiter.api.io.TempDir
import java.io.File
import java.lang.ref.WeakReference
import java.net.URLClassLoader

/** A small service, whose body adds [amount]. Each class loader has a class of its own for it. */
class Application(private val amount: Int) : Runnable {
    private val context = Context.primary()
    private val add = context.load(resourceText("kernels.ptx")).kernel("add")
    private val pipeline = Pipeline(context, lanes = 1, graphs = false) { add.add(it.input, it.output, amount) }

    override fun run() {
        val result = IntArray(3)
        runBlocking { pipeline.runAsync(HostArray(ints(3)), HostArray(result)) }
        assertInts(ints(3, amount), result)
    }
}

/** Loads the SDK afresh, as an application server does, and the libraries that it needs too unless [sharesJna]. */
private class ApplicationLoader(sharesJna: Boolean) : URLClassLoader(
    System.getProperty("java.class.path").split(":").map { File(it).toURI().toURL() }.toTypedArray(),
    if (sharesJna) getSystemClassLoader() else getPlatformClassLoader(),
) {
    override fun loadClass(name: String, resolve: Boolean): Class<*> =
        synchronized(this) {
            if (!name.startsWith("cushare.")) return super.loadClass(name, resolve)
            findLoadedClass(name) ?: findClass(name)
        }

    fun start(amount: Int) =
        loadClass(Application::class.java.name).getConstructor(Int::class.java).newInstance(amount) as Runnable

    /** Tomcat's loaders of one application also print alike, and JNA tells loaders apart by that. */
    override fun toString() = "application"
}

fun checkClassLoaders() {
    val undeployed = onNewThread {
        ApplicationLoader(sharesJna = true).use { loader ->
            loader.start(9).run()
            WeakReference(loader)
        }
    }
    val applications = listOf(
        ApplicationLoader(sharesJna = true).start(1),
        ApplicationLoader(sharesJna = false).start(2),
    )
    repeat(3) {
        applications.forEach(Runnable::run)
        System.gc()
    }
    assertNotNull(undeployed.get(), "a loader was unloaded beneath Rust's threads")

    val oneCopy = Native.extractFromResourcePath("cushare", Context::class.java.classLoader)
    System.setProperty("uniffi.component.cushare.libraryOverride", oneCopy.path)
    try {
        val first = Application(3)
        val refusal = assertThrows<ReflectiveOperationException> { ApplicationLoader(sharesJna = true).start(4) }
        assertTrue("another class loader" in refusal.cause?.message.orEmpty(), "${refusal.cause}")
        first.run()
    } finally {
        oneCopy.delete()
    }
}

class LoadingTest {
    @Test
    fun eachClassLoaderHasItsOwnCallbacksOrIsToldWhyNot() = Probe.CLASS_LOADERS.assertPasses()

    @Test
    fun aNoexecFolderGivesARemedyThatWorks(@TempDir noexec: File, @TempDir usable: File) {
        val mounting = listOf("unshare", "--map-root-user", "--mount", "sh", "-c") +
            listOf("mount -t tmpfs -o noexec tmpfs \"$0\" && exec \"$@\"", noexec.path)
        val canMount = runCatching { ProcessBuilder(mounting + "true").start().waitFor() }.getOrNull() == 0
        assumeTrue(canMount, "not run: this machine does not let `unshare` mount a folder")

        val (status, log) = Probe.SERVING.run(mounting, listOf("-Djna.tmpdir=$noexec"))
        assertTrue(status != 0 && "mounted noexec" in log && "-Djna.tmpdir=" in log, log)
        assertEquals(0 to "", Probe.SERVING.run(mounting, listOf("-Djava.io.tmpdir=$noexec", "-Djna.tmpdir=$usable")))
    }
}
