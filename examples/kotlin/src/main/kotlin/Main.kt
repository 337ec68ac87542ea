package example

import cushare.Encoder
import cushare.EncoderOptions
import java.io.File
import kotlin.system.exitProcess

const val EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
const val RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

/** Indexes each line of a file, and then answers each line of its input. */
fun main(arguments: Array<String>) {
    val documents = arguments.singleOrNull()?.let(::File)
    if (documents == null || !documents.isFile) {
        System.err.println("usage: java -jar search.jar FILE, where FILE exists and has a document on each line")
        exitProcess(2)
    }
    val options = EncoderOptions(truncate = true)
    Encoder(EMBEDDER, options).use { embedder ->
        Encoder(RERANKER, options).use { reranker ->
            val service = SearchService(embedder, reranker)
            service.add(documents.readLines())
            System.`in`.bufferedReader().forEachLine { question ->
                service.search(question).forEachIndexed { place, document -> println("${place + 1}. $document") }
            }
        }
    }
}
