package cushare.langchain4j

import cushare.Encoder
import cushare.Ranked
import cushare.internal.futureOf
import dev.langchain4j.data.segment.TextSegment
import dev.langchain4j.model.output.Response
import dev.langchain4j.model.scoring.ScoringModel
import dev.langchain4j.model.scoring.request.ScoringRequest
import dev.langchain4j.model.scoring.response.ScoringResponse
import java.util.concurrent.CompletableFuture

/** A reranker as LangChain4j's [ScoringModel], with the scores of [Encoder.rerank]. It stays the caller's to close. */
class EncoderScoringModel(private val reranker: Encoder) : ScoringModel {
    override fun scoreAll(segments: List<TextSegment>, query: String): Response<List<Double>> =
        Response.from(inGivenOrder(reranker.rerank(query, segments.map { it.text() })))

    override fun doScoreAsync(request: ScoringRequest): CompletableFuture<ScoringResponse> =
        futureOf {
            val ranking = reranker.rerankAsync(request.query(), request.documents())
            ScoringResponse.builder().scores(inGivenOrder(ranking)).build()
        }

    private fun inGivenOrder(ranking: List<Ranked>): List<Double> =
        ranking.sortedBy { it.index }.map { it.score.toDouble() }
}
