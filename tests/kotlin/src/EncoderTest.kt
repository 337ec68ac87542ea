package cushare.test

import cushare.CallOptions
import cushare.CudaException
import cushare.Encoder
import cushare.EncoderOptions
import cushare.EncoderTask
import cushare.Pooling
import cushare.Precision
import cushare.Ranked
import kotlinx.coroutines.runBlocking
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.io.TempDir
import java.nio.file.Path
import kotlin.io.path.writeText

/** Each call, option and error, against what the models' own libraries give. */
@NeedsTestFolders
class EncoderTest : SdkTest() {
    private val truncating = EncoderOptions(truncate = true)
    private val raw = CallOptions(raw = true)
    private val mean = TinyFolder("mean_pooling")

    private fun open(folder: TinyFolder, options: EncoderOptions = truncating) =
        Encoder(folder.path, context, options).closedAfter()

    /** What a call's blocking form gives, and its suspending one. */
    private fun <T> bothForms(blocking: T, suspending: suspend () -> T) = listOf(blocking, runBlocking { suspending() })

    @Test
    fun embedsOneTextOrAListInEachForm() {
        for (folder in listOf(mean, TinyFolder("unicode_text"))) {
            val encoder = open(folder)
            val texts = folder.texts
            assertRows(folder.outputs, encoder.embed(texts))
            assertRows(folder.outputs, texts.map { encoder.embed(it) })
            assertRows(folder.outputs, runBlocking { encoder.embedAsync(texts) })
            assertRows(folder.outputs, runBlocking { texts.map { encoder.embedAsync(it) } })
            assertRows(folder.outputs, encoder.embedFuture(texts).get())
            assertRows(folder.outputs, texts.map { encoder.embedFuture(it).get() })
        }
    }

    @Test
    fun emptyTextIsATextAndEmptyListHasNoAnswers() {
        val encoder = open(mean)
        assertRows(List(2) { encoder.embed("") }, encoder.embed(listOf("", " ")))
        assertEquals(0, encoder.embed(emptyList()).size)
        assertEquals(0, runBlocking { encoder.embedAsync(emptyList()) }.size)
    }

    @Test
    fun describesItsModelEvenOnceClosed() {
        val encoder = open(mean, EncoderOptions(precision = Precision.FLOAT32, maxTokens = 20))
        encoder.close()
        assertEquals(EncoderTask.EMBED, encoder.task)
        assertEquals(Precision.FLOAT32, encoder.precision)
        assertEquals(listOf(64, 20), listOf(encoder.dimensions, encoder.maxTokens))
        assertEquals(emptyList<String>(), encoder.labels)
        assertTrue("mean_pooling" in encoder.toString(), encoder.toString())
        assertRefused<CudaException.Closed> { encoder.embed("tea") }
        assertRefused<CudaException.Closed> { runBlocking { encoder.embedAsync(listOf("tea")) } }
        assertRefused<CudaException.Closed> { encoder.tokenize("tea") }
    }

    @Test
    fun tokenizesWithoutCutting() {
        val encoder = open(mean)
        for (ids in bothForms(encoder.tokenize(mean.texts[0])) { encoder.tokenizeAsync(mean.texts[0]) }) {
            assertInts(mean.ids[0], ids)
        }
        assertEquals(1002, encoder.tokenizeFuture("tea ".repeat(1000)).get().size)
    }

    @Test
    fun promptIsTheDefaultOrNamedOrGiven() {
        val folder = TinyFolder("prompt_by_default")
        val encoder = open(folder)
        val text = folder.texts[0]
        assertRow(folder.outputs[0], encoder.embed(text))
        val byHand = encoder.embed("passage: $text", CallOptions(prompt = ""))
        assertTrue(distance(folder.outputs[0], byHand) > 0.05)
        assertRow(byHand, encoder.embed(text, CallOptions(prompt = "passage: ")))
        assertRow(byHand, runBlocking { encoder.embedAsync(text, CallOptions(promptName = "document")) })
        assertRefused<CudaException.InvalidArgument>("document") { encoder.embed(text, CallOptions(promptName = "x")) }
    }

    @Test
    fun fewerDimensionsAreNormalisedAgain() {
        val encoder = open(mean, truncating.copy(normalize = true))
        val expected = mean.outputs.map { whole ->
            val kept = whole.copyOf(8)
            FloatArray(8) { (kept[it] / length(kept)).toFloat() }
        }
        assertRows(expected, encoder.embed(mean.texts, CallOptions(dimensions = 8)))
        assertRow(expected[0], encoder.embed(mean.texts[0], CallOptions(dimensions = 8)))
        for (count in listOf(-1, 0, 65)) {
            val options = CallOptions(dimensions = count)
            assertRefused<CudaException.InvalidArgument>("dimensions") { encoder.embed("tea", options) }
        }
    }

    @Test
    fun poolingCanBeReplaced() {
        val greatest = open(mean, EncoderOptions(pooling = Pooling.MAX)).embed(mean.texts[0])
        assertTrue(greatest.indices.all { greatest[it] > mean.outputs[0][it] })
    }

    @Test
    fun scoresAndRanksPairs() {
        val folder = TinyFolder("rerank_token_types")
        val reranker = open(folder)
        assertRows(folder.scores, reranker.score(folder.pairs))
        assertRows(folder.outputs, runBlocking { reranker.scoreAsync(folder.pairs, raw) })

        val documents = folder.pairs.map { it.second }.distinct()
        val scores = reranker.score(documents.map { "tea" to it }, raw).map { it.single() }
        val order = documents.indices.sortedByDescending(scores::get)
        assertEquals(order, reranker.rerank("tea", documents).map(Ranked::index))
        val best = runBlocking { reranker.rerankAsync("tea", documents, topK = 2, options = raw) }
        assertEquals(order.take(2), best.map(Ranked::index))
        assertRow(order.take(2).map(scores::get).toFloatArray(), best.map(Ranked::score).toFloatArray())
        assertRefused<CudaException.InvalidArgument>("top_k") { reranker.rerank("tea", documents, topK = -1) }
    }

    @Test
    fun classifiesTexts() {
        val folder = TinyFolder("classify_label_order")
        val classifier = open(folder)
        assertEquals(folder.labels, classifier.labels)
        assertRows(folder.scores, classifier.classify(folder.texts))
        assertRows(folder.outputs, runBlocking { classifier.classifyAsync(folder.texts, raw) })
        for (row in bothForms(classifier.classify(folder.texts[1])) { classifier.classifyAsync(folder.texts[1]) }) {
            assertRow(folder.scores[1], row)
        }
        assertRefused<CudaException.InvalidArgument>("call classify") { classifier.embed("tea") }
    }

    @Test
    fun classifiesTokensAcrossSlices() {
        val folder = TinyFolder("classify_tokens")
        val tagger = open(folder, truncating.copy(lanes = 1, maxPackedRows = 64))
        val (texts, expected) = folder.texts to folder.tokenOutputs
        val places = List(1100) { if (it % 100 < texts.size) it % 100 else 2 }
        val many = places.map(texts::get)
        for (answers in bothForms(tagger.classifyTokens(many)) { tagger.classifyTokensAsync(many) }) {
            assertEquals(many.size, answers.size)
            places.zip(answers) { place, rows -> assertRows(expected[place], rows) }
        }
        for (rows in bothForms(tagger.classifyTokens(texts[0])) { tagger.classifyTokensAsync(texts[0]) }) {
            assertRows(expected[0], rows)
        }
    }

    @Test
    fun textPastTheLimitIsNamedUnlessItMayBeCut() {
        val encoder = open(mean, EncoderOptions())
        assertRefused<CudaException.TooLarge>("text 4 has more than 64 tokens") { encoder.embed(mean.texts) }
        assertRefused<CudaException.TooLarge>("truncate") { runBlocking { encoder.embedAsync(mean.texts.last()) } }
        assertRows(mean.outputs, encoder.embed(mean.texts, CallOptions(truncate = true)))
        assertEquals(mapOf("TooLarge" to 2L), encoder.metrics().errors)
    }

    @Test
    fun halfOfASurrogatePairIsNamedAndNeverReplaced() {
        val encoder = open(mean)
        val reranker = open(TinyFolder("rerank_token_types"))
        val cup = "\uD83C\uDF75"

        fun refuses(name: String, call: () -> Unit) =
            assertRefused<CudaException.InvalidArgument>("$name holds half of a surrogate pair at index 3", call)

        for (broken in listOf("tea" + cup[0], "tea${cup[1]} ", "tea${cup[1]}${cup[0]}", "tea${cup[0]}$cup")) {
            refuses("text 0") { encoder.embed(broken) }
            refuses("text 0") { runBlocking { encoder.embedAsync(broken) } }
            refuses("text 1") { encoder.embedFuture(listOf(cup, broken)).outcome() }
            refuses("the query") { reranker.rerank(broken, listOf(cup)) }
            refuses("document 1") { reranker.rerank(cup, listOf(cup, broken)) }
            refuses("the second text of pair 0") { reranker.score(listOf(cup to broken)) }
            assertRefused<CudaException.InvalidArgument>("surrogate") { encoder.tokenize(broken) }
            val prompted = CallOptions(prompt = broken)
            assertRefused<CudaException.InvalidArgument>("surrogate") { encoder.embed(cup, prompted) }
        }
        assertRow(mean.outputs[0], encoder.embed(mean.texts[0]))
    }

    @Test
    fun badFolderOrOptionIsNamed(@TempDir folder: Path) {
        mean.path.toFile().copyRecursively(folder.toFile())
        folder.resolve("model.safetensors").writeText("version https://git-lfs.github.com/spec/v1\nsize 9\n")
        assertRefused<CudaException.InvalidArgument>("model.safetensors is a Git LFS pointer") { Encoder(folder) }
        assertRefused<CudaException.NotFound>("absent") { Encoder(folder.resolve("absent")) }
        assertRefused<CudaException.InvalidArgument>("lanes") { Encoder(mean.path, EncoderOptions(lanes = -1)) }
    }

    @Test
    @NeedsTestModels
    fun embedsWithARealModelByName() {
        val expected = Expected(TestModels.path("real/all-MiniLM-L6-v2.json"))
        Encoder("sentence-transformers/all-MiniLM-L6-v2", truncating).use { encoder ->
            assertRows(expected.outputs, encoder.embed(expected.texts))
        }
    }

    @Test
    @NeedsTestModels
    fun reranksWithARealModelByName() {
        val expected = Expected(TestModels.path("real/ms-marco-MiniLM-L6-v2.json"))
        Encoder("cross-encoder/ms-marco-MiniLM-L6-v2", truncating).use { reranker ->
            assertRows(expected.scores, reranker.score(expected.pairs))
            val documents = listOf("A baker sells bread.", "The last ferry leaves at nine.", "Storms come in winter.")
            assertEquals(1, reranker.rerank("When does the last boat sail?", documents, topK = 1).single().index)
        }
    }
}
