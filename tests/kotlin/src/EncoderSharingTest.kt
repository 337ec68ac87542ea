package cushare.test

import cushare.Context
import cushare.CudaException
import cushare.Encoder
import cushare.EncoderOptions
import kotlinx.coroutines.CoroutineStart
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.async
import kotlinx.coroutines.awaitAll
import kotlinx.coroutines.cancelAndJoin
import kotlinx.coroutines.runBlocking
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertFalse
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Tag
import org.junit.jupiter.api.Test
import java.lang.ref.Reference
import java.util.Collections
import java.util.concurrent.CountDownLatch
import java.util.concurrent.CyclicBarrier
import java.util.concurrent.TimeUnit

/** A call with these is backlogged by its first slice. */
private val SMALL_PACKS = EncoderOptions(lanes = 1, maxPackedRows = 64)

/** Far more than can be served while a test looks on. */
private val ENDLESS = Collections.nCopies(1_000_000, "tea")

/** Returns while threads, coroutines and futures still wait for an encoder. */
fun leaveAnEncoderBusy() {
    val encoder = Encoder(TinyFolder("mean_pooling").path, SMALL_PACKS)
    val busy = CountDownLatch(2)
    for (embed in listOf({ encoder.embed("tea") }, { runBlocking { encoder.embedAsync("tea") } })) {
        startThread {
            embed()
            busy.countDown()
            while (true) embed()
        }
    }
    busy.await()
    encoder.embedFuture(ENDLESS)
}

/** An encoder among threads, coroutines and other contexts. */
@NeedsTestFolders
class EncoderSharingTest : SdkTest() {
    private val folder = TinyFolder("mean_pooling")
    private val texts = folder.texts.dropLast(1)
    private val vectors = folder.outputs.dropLast(1)

    private fun open(options: EncoderOptions = SMALL_PACKS) = Encoder(folder.path, context, options).closedAfter()

    /** The places of texts for a list of several slices. Most are that of the shortest. */
    private fun places(count: Int) = List(count) { if (it % 50 < texts.size) it % 50 else 2 }

    @Test
    @NeedsSimulator
    fun twoDevicesShareAList() {
        val encoder = Encoder(folder.path, EncoderOptions(devices = listOf(0, 1))).closedAfter()
        val places = places(200)
        assertRows(places.map(vectors::get), encoder.embed(places.map(texts::get)))
        assertEquals(listOf(true, true), encoder.metricsByDevice().map { it.requests > 0 })
        assertRefused<CudaException.InvalidArgument>("not both") { open(EncoderOptions(devices = listOf(1))) }
    }

    @Test
    fun sharedEncoder() {
        val encoder = open(EncoderOptions())
        val words = "night ferry north pier island dawn baker bread".split(" ")
        val own = List(8 + 64) { caller -> List(3) { "${words[caller % 8]} ${words[caller / 9]}" + " tea".repeat(it) } }
        val alone = own.map { list -> list.map { encoder.embed(it) } }
        val before = encoder.metrics().requests

        val start = CyclicBarrier(9)
        val threads = List(8) { caller ->
            startThread {
                start.await()
                own[caller].map { encoder.embed(it) } + encoder.embed(own[caller])
            }
        }
        start.await()
        val fromTasks = runBlocking(Dispatchers.Default) {
            val tasks = own.drop(8).map { list ->
                async { list.map { encoder.embedAsync(it) } + encoder.embedAsync(list) }
            }
            tasks.awaitAll()
        }
        alone.zip(threads.map { it.outcome() } + fromTasks) { expected, got -> assertRows(expected + expected, got) }
        assertEquals(own.size * 6L, encoder.metrics().requests - before)
    }

    @Test
    fun encoderRestores() {
        val foreign = foreignContext()
        val encoder = underForeign(foreign) { Encoder(folder.path) }
        assertRow(vectors[0], underForeign(foreign) { encoder.embed(texts[0]) })
        assertRows(vectors, underForeign(foreign) { runBlocking { encoder.embedAsync(texts) } })
        underForeign(foreign) { assertRefused<CudaException.TooLarge> { encoder.embed(folder.texts) } }
        underForeign(foreign, encoder::close)
        assertEquals(0, Driver.current())
    }

    @Test
    fun encoderDropped() {
        fun usedEncoder() = onNewThread {
            val encoder = Context.create().use { Encoder(folder.path, it) }
            assertRows(vectors, encoder.embed(texts))
            mutableListOf(encoder)
        }
        val start = liveObjects()
        val foreign = foreignContext()

        val forgotten = usedEncoder()
        assertEquals(1, liveObjects()["pipelines"])
        forgotten.clear()
        collectUntil { liveObjects() == start }
        assertEquals(start, liveObjects())

        for (under in listOf(0L, foreign)) {
            val encoder = usedEncoder().single()
            onNewThread {
                if (under != 0L) Driver.push(under)
                encoder.close()
                assertEquals(start, liveObjects())
                assertEquals(under, Driver.current())
            }
            // So it was closing that freed it, and not the collector.
            Reference.reachabilityFence(encoder)
        }
    }

    @Test
    fun encoderAtExit() = Probe.ENCODER_EXIT.assertPasses()

    @Test
    fun longListIsReadAsItIsServed() {
        val encoder = open()
        val places = places(3000)
        var servedBeforeTheLast = 0L
        val lazily = places.asSequence().mapIndexed { index, place ->
            if (index == places.lastIndex) servedBeforeTheLast = encoder.metrics().requests
            texts[place]
        }
        assertRows(places.map(vectors::get), encoder.embed(lazily.asIterable()))
        assertTrue(servedBeforeTheLast >= 1500, "only $servedBeforeTheLast were served")
    }

    @Test
    fun errorInALaterSliceNamesItsPlaceInTheWholeList() {
        val encoder = open()
        val first = Collections.nCopies(1100, "tea")
        assertRefused<CudaException.TooLarge>("text 1100 ") { encoder.embed(first + folder.texts.last()) }
        assertRefused<CudaException.InvalidArgument>("text 1100 ") { encoder.embed(first + "\uD800") }
        assertRows(vectors, encoder.embed(texts))
    }

    @Test
    fun asyncCallsTakeTheirListsWhenCalled() {
        val encoder = open()
        val places = places(1100)
        val list = places.mapTo(mutableListOf(), texts::get)
        runBlocking {
            val future = encoder.embedFuture(list)
            val deferred = async(start = CoroutineStart.UNDISPATCHED) { encoder.embedAsync(list) }
            list.fill("jam")
            for (answers in listOf(deferred.await(), future.get())) assertRows(places.map(vectors::get), answers)
        }
    }

    @Test
    fun cancellingEndsACallAndLeavesTheEncoderUsable() {
        val encoder = open()
        runBlocking {
            val call = async(start = CoroutineStart.UNDISPATCHED) { encoder.embedAsync(ENDLESS) }
            call.cancelAndJoin()
            assertTrue(call.isCancelled)
        }
        assertTrue(encoder.embedFuture(ENDLESS).cancel(true))
        assertRows(vectors, encoder.embed(texts))
        encoder.finish()
        assertTrue(encoder.metrics().requests < ENDLESS.size)
    }

    @Test
    fun closingFailsACallThatWaits() {
        val encoder = open()
        val call = encoder.embedFuture(ENDLESS)
        encoder.close()
        assertRefused<CudaException.Closed> { call.outcome() }
    }

    @Test
    fun finishingServesACallThatHasBegun() {
        val encoder = open()
        val places = places(2100)
        val (paused, resume) = List(2) { CountDownLatch(1) }
        val pausing = places.asSequence().mapIndexed { index, place ->
            if (index == 1100) {
                paused.countDown()
                resume.await()
            }
            texts[place]
        }
        val call = startThread { encoder.embed(pausing.asIterable()) }
        paused.await()
        val finished = encoder.finishFuture()
        assertRefused<CudaException.Closed> { encoder.embed("tea") }
        assertFalse(finished.isDone)
        resume.countDown()
        assertRows(places.map(vectors::get), call.outcome())
        finished.get()
    }

    @Test
    @Tag("jdk21")
    fun virtualThreadsGiveUpTheirCarriers() {
        val encoder = open()
        val threads = virtualThreads()
        val calls = listOf({ listOf(encoder.embed(texts[0])) }, { encoder.embed(texts.take(1)) })
        for (call in calls) {
            // They can all begin only if those that are calling let go of their carriers.
            val crowd = Runtime.getRuntime().availableProcessors() + 8
            val begun = CountDownLatch(crowd)
            val callers = List(crowd) {
                threads.submit {
                    begun.countDown()
                    while (begun.count > 0) assertRows(vectors.take(1), call())
                }
            }
            try {
                assertTrue(begun.await(60, TimeUnit.SECONDS), "${begun.count} threads found no carrier")
            } finally {
                repeat(crowd) { begun.countDown() }
            }
            callers.forEach { it.outcome() }
        }
    }
}
