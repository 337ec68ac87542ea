package cushare.test

import cushare.HostArray
import cushare.Request
import cushare.bench.resourceText
import org.junit.jupiter.api.condition.EnabledIfEnvironmentVariable
import java.nio.file.Path
import kotlin.io.path.readText
import kotlin.io.path.writeBytes

// tests/models/README.md describes these models.

@EnabledIfEnvironmentVariable(
    named = "CUSHARE_ONNXRUNTIME",
    matches = ".+",
    disabledReason = "not run: CUSHARE_ONNXRUNTIME does not name ONNX Runtime's library",
)
annotation class NeedsOnnxRuntime

@EnabledIfEnvironmentVariable(
    named = "CUSHARE_TEST_MODELS",
    matches = ".+",
    disabledReason = "not run: CUSHARE_TEST_MODELS does not name a folder from ci/make-test-models",
)
annotation class NeedsTestModels

/** A request's ids, and the vector that the model's own library gives for them. */
class ModelCase(val ids: IntArray, val vector: FloatArray) {
    val request = Request(HostArray(ids))
}

private fun casesIn(text: String): List<ModelCase> =
    text.trim().lines().map { line ->
        val (ids, vector) = line.split("|").map { it.split(" ") }
        ModelCase(ids.map(String::toInt).toIntArray(), vector.map(String::toFloat).toFloatArray())
    }

/** A packed model that travels among the suite's own resources. */
object TinyModel {
    /** It runs in float16, and its cases were made in float32. */
    const val TOLERANCE = 0.01f

    val cases = casesIn(resourceText("tiny-v1.txt"))

    fun writeTo(folder: Path): Path {
        val bytes = checkNotNull(javaClass.getResource("/tiny-v1.onnx")).readBytes()
        return folder.resolve("tiny-v1.onnx").apply { writeBytes(bytes) }
    }
}

object TestModels {
    val cases = casesIn(path("expected.txt").readText())

    fun path(name: String): Path = Path.of(System.getenv("CUSHARE_TEST_MODELS"), name)
}
