package cushare.test

import com.google.gson.JsonElement
import com.google.gson.JsonParser
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.condition.EnabledIfEnvironmentVariable
import java.nio.file.Path
import kotlin.io.path.readText
import kotlin.math.sqrt

@EnabledIfEnvironmentVariable(
    named = "CUSHARE_TEST_FOLDERS",
    matches = ".+",
    disabledReason = "not run: CUSHARE_TEST_FOLDERS does not name the tiny models from ci/make-test-models",
)
annotation class NeedsTestFolders

/** Some inputs, and what a model's own library gives for them. tests/models/make_folders.py describes the file. */
open class Expected(file: Path) {
    private val json = JsonParser.parseString(file.readText()).asJsonObject

    val texts: List<String> get() = json["texts"].each { it.asString }
    val pairs get() = json["pairs"].each { pair -> pair.each { it.asString }.let { it[0] to it[1] } }
    val labels get() = json["labels"].each { it.asString }
    val ids get() = json["input_ids"].each { ids -> ids.each { it.asInt }.toIntArray() }
    val outputs get() = rowsIn(json["outputs"])
    val scores get() = rowsIn(json["scores"])
    val tokenOutputs get() = json["outputs"].each(::rowsIn)

    private fun <T> JsonElement.each(read: (JsonElement) -> T): List<T> = asJsonArray.map(read)

    private fun rowsIn(rows: JsonElement) = rows.each { row -> row.each { it.asFloat }.toFloatArray() }
}

private fun folderOf(trap: String): Path = Path.of(System.getenv("CUSHARE_TEST_FOLDERS"), trap)

/** One of the tiny models. Its last text is past its limit. A GPU bundle holds those that ci/common.sh lists. */
class TinyFolder(trap: String) : Expected(folderOf(trap).resolve("expected.json")) {
    val path = folderOf(trap)
}

/** A GPU computes in half precision. */
private val TOLERANCE = if (Driver.isSimulated) 1e-4 else 2e-2

fun length(values: FloatArray): Double = sqrt(values.sumOf { it.toDouble() * it })

/** The distance between two rows, as a share of the first's length, or of 1 if that is greater. */
fun distance(expected: FloatArray, actual: FloatArray): Double =
    length(FloatArray(expected.size) { actual[it] - expected[it] }) / maxOf(length(expected), 1.0)

fun assertRow(expected: FloatArray, actual: FloatArray) {
    assertEquals(expected.size, actual.size)
    assertTrue(distance(expected, actual) <= TOLERANCE) { "${actual.toList()} is not ${expected.toList()}" }
}

fun assertRows(expected: List<FloatArray>, actual: List<FloatArray>) {
    assertEquals(expected.size, actual.size)
    expected.zip(actual, ::assertRow)
}
