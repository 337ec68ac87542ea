package cushare.test

import cushare.ArraySpec
import cushare.CudaException
import cushare.ElementType.FLOAT32
import cushare.ElementType.INT32
import cushare.HostArray
import cushare.Layout
import cushare.Lease
import cushare.Pipeline
import cushare.PipelineOptions
import cushare.Request
import cushare.Signature
import cushare.addOnnxruntimeFolder
import cushare.diagnoseOnnxruntime
import kotlinx.coroutines.CoroutineStart.UNDISPATCHED
import kotlinx.coroutines.async
import kotlinx.coroutines.awaitAll
import kotlinx.coroutines.runBlocking
import org.junit.jupiter.api.Assertions.assertArrayEquals
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.io.TempDir
import java.nio.file.FileSystems
import java.nio.file.Path
import kotlin.io.path.isDirectory
import kotlin.io.path.readBytes
import kotlin.io.path.writeBytes
import kotlin.math.sqrt

/** The mean of the rows of [width] values, scaled to a length of 1. */
private fun pooled(states: FloatArray, width: Int): FloatArray {
    val sums = FloatArray(width)
    for (index in states.indices) sums[index % width] += states[index]
    val length = sqrt(sums.map { it * it }.sum())
    return FloatArray(width) { sums[it] / length }
}

fun checkFindingOnnxRuntime() {
    val missing = diagnoseOnnxruntime()
    assertTrue("CUSHARE_ONNXRUNTIME" in missing.remedy.orEmpty(), "$missing")
    val folder = Path.of(System.getProperty("folder"))
    addOnnxruntimeFolder(folder)
    val found = diagnoseOnnxruntime()
    assertTrue("$folder" in found.detail, found.detail)
}

@NeedsOnnxRuntime
class OnnxTest : SdkTest() {
    @TempDir lateinit var folder: Path

    private fun load(file: Path, lanes: Int = 1): Pipeline =
        Pipeline.fromOnnx(context, file, PipelineOptions(lanes = lanes)).closedAfter()

    private fun Pipeline.holdLane(width: Int): Lease =
        acquire(Signature(inputs.map { Layout(INT32, 1) }, listOf(Layout(FLOAT32, width))))

    private fun assertRightAloneAndInOnePack(pipeline: Pipeline, cases: List<ModelCase>, tolerance: Float) {
        for (case in cases) assertArrayEquals(case.vector, pipeline.run(case.request)["embedding"].floats, tolerance)
        val packsBefore = pipeline.metrics().packs
        val results = runBlocking {
            pipeline.holdLane(cases[0].vector.size).use {
                cases.map { async(start = UNDISPATCHED) { pipeline.runAsync(it.request) } }
            }.awaitAll()
        }
        for ((case, result) in cases.zip(results)) assertArrayEquals(case.vector, result[0].floats, tolerance)
        assertEquals(packsBefore + 1, pipeline.metrics().packs)
    }

    @Test
    fun onnxFile() {
        val pipeline = load(TinyModel.writeTo(folder))
        assertRightAloneAndInOnePack(pipeline, TinyModel.cases, TinyModel.TOLERANCE)

        fun send(ids: IntArray) = pipeline.run(Request(HostArray(ids)))

        assertRefused<CudaException.InvalidArgument>("`input_ids`") { send(intArrayOf(1, 100)) }
        assertRefused<CudaException.InvalidArgument>("`input_ids`") { send(IntArray(0)) }
        assertRefused<CudaException.TooLarge>("`input_ids`") { send(IntArray(65)) }
    }

    @Test
    fun aPackedFileGivesItsOwnArraysLimitsAndDefaults() {
        val pipeline = Pipeline.fromOnnx(context, TinyModel.writeTo(folder).toString()).closedAfter()
        assertEquals(ArraySpec("input_ids", INT32, "tokens", values = 0..<100), pipeline.inputs.first())
        assertEquals(listOf(ArraySpec("embedding", FLOAT32, 64)), pipeline.outputs)
        assertEquals(64, pipeline.maxSizes["tokens"])
        assertEquals(2, pipeline.stats().lanes)
    }

    @Test
    @NeedsTestModels
    fun realModels() {
        val ordinary = load(TestModels.path("xenova-minilm.onnx"), lanes = 2)
        onThreads(TestModels.cases.size) { index ->
            val case = TestModels.cases[index]
            val tokens = case.ids.size
            val request = Request(
                "input_ids" to HostArray(LongArray(tokens) { case.ids[it].toLong() }, 1, tokens),
                "attention_mask" to HostArray(LongArray(tokens) { 1 }, 1, tokens),
                "token_type_ids" to HostArray(LongArray(tokens), 1, tokens),
            )
            val states = ordinary.run(request)["last_hidden_state"]
            assertEquals(Layout(FLOAT32, 1, tokens, 384), states.layout)
            assertArrayEquals(case.vector, pooled(states.floats, 384), 1e-3f)
        }
    }

    @Test
    fun badOnnxFile() {
        val whole = TinyModel.writeTo(folder).readBytes()
        val contentsByCause = mapOf(
            "damaged" to whole.copyOf(whole.size / 2),
            "empty" to ByteArray(0),
            "Git LFS" to "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n".toByteArray(),
        )
        val file = folder.resolve("my model.onnx")
        for ((cause, contents) in contentsByCause) {
            file.writeBytes(contents)
            val error = assertRefused<CudaException.InvalidArgument>("$file") { load(file) }
            assertTrue(cause in error.message.orEmpty(), error.message)
        }
        assertRefused<CudaException.NotFound>("absent.onnx") { load(folder.resolve("absent.onnx")) }
    }

    @Test
    fun aMissingRuntimeIsReportedUntilItsFolderIsNamed() {
        val named = Path.of(System.getenv("CUSHARE_ONNXRUNTIME"))
        val home = if (named.isDirectory()) named else named.parent
        val withoutVariable = listOf("env", "-u", "CUSHARE_ONNXRUNTIME", "-u", "LD_LIBRARY_PATH")
        assertEquals(0 to "", Probe.FINDING_ONNX_RUNTIME.run(withoutVariable, listOf("-Dfolder=$home")))
    }

    @Test
    fun aPathInsideAJarIsRefused() {
        FileSystems.newFileSystem(folder.resolve("models.jar"), mapOf("create" to true)).use { jar ->
            val inside = TinyModel.writeTo(jar.getPath("/"))
            assertRefused<CudaException.InvalidArgument>("is not a file on disk") { load(inside) }
        }
    }
}
