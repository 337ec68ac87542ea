package cushare

import cushare.internal.RankingReader
import cushare.internal.RowReader
import cushare.internal.TextCall
import cushare.internal.TokenRowReader
import cushare.internal.canPark
import cushare.internal.futureOf
import cushare.internal.using
import cushare.internal.utf8OfItem
import java.nio.ByteBuffer
import java.nio.FloatBuffer
import java.util.concurrent.CompletableFuture

private val NO_OPTIONS = CallOptions()

/**
 * What Kotlin adds to [Encoder].
 *
 * Each call has three forms: one that blocks, one that suspends, and one that gives a future. The last two copy a list
 * when they are called, and cancelling either takes its texts out of the queue. A blocking call reads its list as it
 * goes, so that list need never be in memory all at once.
 */
sealed class EncoderIdioms {
    private val self get() = this as Encoder
    private val columns by lazy(LazyThreadSafetyMode.PUBLICATION) { self.dimensions }

    /** A text's vector. */
    @JvmOverloads
    fun embed(text: String, options: CallOptions = NO_OPTIONS): FloatArray {
        if (options != NO_OPTIONS || canPark()) return embed(listOf(text), options).single()
        return FloatArray(columns).also { self.nativeEmbedInto(bytesOf(text), FloatBuffer.wrap(it)) }
    }

    /** Like [embed], but suspends while it waits. */
    suspend fun embedAsync(text: String, options: CallOptions = NO_OPTIONS): FloatArray {
        if (options != NO_OPTIONS) return embedAsync(listOf(text), options).single()
        return self.nativeBeginEmbedding(bytesOf(text)).using { call ->
            call.finishAsync()
            FloatArray(columns).also(call::read)
        }
    }

    /** [embedAsync] for Java. */
    @JvmOverloads
    fun embedFuture(text: String, options: CallOptions = NO_OPTIONS): CompletableFuture<FloatArray> =
        futureOf { embedAsync(text, options) }

    /** A vector for each of any number of texts, in order. */
    @JvmOverloads
    fun embed(texts: Iterable<String>, options: CallOptions = NO_OPTIONS): List<FloatArray> =
        rowCall(EncoderTask.EMBED, options).run(texts)

    /** Like [embed], but suspends while it waits. */
    suspend fun embedAsync(texts: Iterable<String>, options: CallOptions = NO_OPTIONS): List<FloatArray> =
        rowCall(EncoderTask.EMBED, options).runAsync(texts)

    /** [embedAsync] for Java. */
    @JvmOverloads
    fun embedFuture(texts: Iterable<String>, options: CallOptions = NO_OPTIONS): CompletableFuture<List<FloatArray>> =
        futureOf { embedAsync(texts, options) }

    /** The documents that best answer [query], best first: [topK] of them, or all. */
    @JvmOverloads
    fun rerank(
        query: String,
        documents: Iterable<String>,
        topK: Int? = null,
        options: CallOptions = NO_OPTIONS,
    ): List<Ranked> = rankingCall(query, topK, options).run(documents)

    /** Like [rerank], but suspends while it waits. */
    suspend fun rerankAsync(
        query: String,
        documents: Iterable<String>,
        topK: Int? = null,
        options: CallOptions = NO_OPTIONS,
    ): List<Ranked> = rankingCall(query, topK, options).runAsync(documents)

    /** [rerankAsync] for Java. */
    @JvmOverloads
    fun rerankFuture(
        query: String,
        documents: Iterable<String>,
        topK: Int? = null,
        options: CallOptions = NO_OPTIONS,
    ): CompletableFuture<List<Ranked>> = futureOf { rerankAsync(query, documents, topK, options) }

    /** A score for each label, for each pair of texts. */
    @JvmOverloads
    fun score(pairs: Iterable<Pair<String, String>>, options: CallOptions = NO_OPTIONS): List<FloatArray> =
        rowCall(EncoderTask.RERANK, options).run(pairs)

    /** Like [score], but suspends while it waits. */
    suspend fun scoreAsync(pairs: Iterable<Pair<String, String>>, options: CallOptions = NO_OPTIONS): List<FloatArray> =
        rowCall(EncoderTask.RERANK, options).runAsync(pairs)

    /** [scoreAsync] for Java. */
    @JvmOverloads
    fun scoreFuture(
        pairs: Iterable<Pair<String, String>>,
        options: CallOptions = NO_OPTIONS,
    ): CompletableFuture<List<FloatArray>> = futureOf { scoreAsync(pairs, options) }

    /** A text's score for each of [Encoder.labels]. */
    @JvmOverloads
    fun classify(text: String, options: CallOptions = NO_OPTIONS): FloatArray = classify(listOf(text), options).single()

    /** Like [classify], but suspends while it waits. */
    suspend fun classifyAsync(text: String, options: CallOptions = NO_OPTIONS): FloatArray =
        classifyAsync(listOf(text), options).single()

    /** [classifyAsync] for Java. */
    @JvmOverloads
    fun classifyFuture(text: String, options: CallOptions = NO_OPTIONS): CompletableFuture<FloatArray> =
        futureOf { classifyAsync(text, options) }

    /** A score for each label, for each text. */
    @JvmOverloads
    fun classify(texts: Iterable<String>, options: CallOptions = NO_OPTIONS): List<FloatArray> =
        rowCall(EncoderTask.CLASSIFY, options).run(texts)

    /** Like [classify], but suspends while it waits. */
    suspend fun classifyAsync(texts: Iterable<String>, options: CallOptions = NO_OPTIONS): List<FloatArray> =
        rowCall(EncoderTask.CLASSIFY, options).runAsync(texts)

    /** [classifyAsync] for Java. */
    @JvmOverloads
    fun classifyFuture(
        texts: Iterable<String>,
        options: CallOptions = NO_OPTIONS,
    ): CompletableFuture<List<FloatArray>> = futureOf { classifyAsync(texts, options) }

    /** For each of a text's tokens, special ones included, a logit for each label. */
    @JvmOverloads
    fun classifyTokens(text: String, options: CallOptions = NO_OPTIONS): List<FloatArray> =
        classifyTokens(listOf(text), options).single()

    /** Like [classifyTokens], but suspends while it waits. */
    suspend fun classifyTokensAsync(text: String, options: CallOptions = NO_OPTIONS): List<FloatArray> =
        classifyTokensAsync(listOf(text), options).single()

    /** [classifyTokensAsync] for Java. */
    @JvmOverloads
    fun classifyTokensFuture(text: String, options: CallOptions = NO_OPTIONS): CompletableFuture<List<FloatArray>> =
        futureOf { classifyTokensAsync(text, options) }

    /** The logits of each text's tokens. */
    @JvmOverloads
    fun classifyTokens(texts: Iterable<String>, options: CallOptions = NO_OPTIONS): List<List<FloatArray>> =
        tokenCall(options).run(texts)

    /** Like [classifyTokens], but suspends while it waits. */
    suspend fun classifyTokensAsync(
        texts: Iterable<String>,
        options: CallOptions = NO_OPTIONS,
    ): List<List<FloatArray>> = tokenCall(options).runAsync(texts)

    /** [classifyTokensAsync] for Java. */
    @JvmOverloads
    fun classifyTokensFuture(
        texts: Iterable<String>,
        options: CallOptions = NO_OPTIONS,
    ): CompletableFuture<List<List<FloatArray>>> = futureOf { classifyTokensAsync(texts, options) }

    /** A text's ids, with the special tokens and no prompt. They are never cut. */
    fun tokenize(text: String): IntArray = self.nativeTokenIds(text).toIntArray()

    /** Like [tokenize], but a long text is tokenized on the SDK's own threads. */
    suspend fun tokenizeAsync(text: String): IntArray = self.nativeTokenIdsAsync(text).toIntArray()

    /** [tokenizeAsync] for Java. */
    fun tokenizeFuture(text: String): CompletableFuture<IntArray> = futureOf { tokenizeAsync(text) }

    /** [Encoder.finishAsync] for Java. New calls are refused from the moment that it returns. */
    fun finishFuture(): CompletableFuture<Void?> =
        futureOf {
            self.finishAsync()
            null
        }

    private fun bytesOf(text: String) = ByteBuffer.wrap(utf8OfItem(text) { "text 0" })

    private fun rowCall(task: EncoderTask, options: CallOptions) =
        TextCall(self, task, options, RowReader(options.dimensions ?: columns))

    private fun tokenCall(options: CallOptions) =
        TextCall(self, EncoderTask.CLASSIFY_TOKENS, options, TokenRowReader(columns))

    private fun rankingCall(query: String, topK: Int?, options: CallOptions) =
        TextCall(self, EncoderTask.RERANK, options, RankingReader(topK), utf8OfItem(query) { "the query" })
}
