package cushare.internal

import cushare.Ranked

/** Makes the result of one call of an encoder from its answers. */
internal interface AnswerReader<T> {
    /** It is called each time that the call has caught up. */
    fun readSoFar(call: EncoderCall)

    /** It is called once the call has finished, with the count of [rows] that this left to read. */
    fun readRest(call: EncoderCall, rows: Long): T
}

/** One row for each text. */
internal class RowReader(private val columns: Int) : AnswerReader<List<FloatArray>> {
    private val all = ArrayList<FloatArray>()

    override fun readSoFar(call: EncoderCall) {
        all.addAll(call.readRows(call.take(), columns))
    }

    override fun readRest(call: EncoderCall, rows: Long): List<FloatArray> =
        all.apply { addAll(call.readRows(rows, columns)) }
}

/** One row for each token of each text. */
internal class TokenRowReader(private val columns: Int) : AnswerReader<List<List<FloatArray>>> {
    private val all = ArrayList<List<FloatArray>>()

    override fun readSoFar(call: EncoderCall) {
        call.take()
        readTaken(call)
    }

    override fun readRest(call: EncoderCall, rows: Long): List<List<FloatArray>> {
        readTaken(call)
        return all
    }

    private fun readTaken(call: EncoderCall) {
        for (tokens in call.rowCounts()) all.add(call.readRows(tokens, columns))
    }
}

/** The scores stay in Rust, which sorts them at the end. */
internal class RankingReader(private val topK: Int?) : AnswerReader<List<Ranked>> {
    override fun readSoFar(call: EncoderCall) {}

    override fun readRest(call: EncoderCall, rows: Long): List<Ranked> = call.rank(topK)
}

/** One copy from Rust serves them all, since a native call costs more than a row does. */
private fun EncoderCall.readRows(rows: Long, columns: Int): List<FloatArray> {
    val values = FloatArray(oneCopy(rows * columns * Float.SIZE_BYTES) / Float.SIZE_BYTES)
    read(values)
    return List(rows.toInt()) { row -> values.copyOfRange(row * columns, (row + 1) * columns) }
}
