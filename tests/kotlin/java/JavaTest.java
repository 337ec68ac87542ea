package cushare.test;

import static cushare.test.EncoderCasesKt.assertRow;
import static cushare.test.EncoderCasesKt.assertRows;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import cushare.ArraySpec;
import cushare.Buffer;
import cushare.CallOptions;
import cushare.Context;
import cushare.CudaException;
import cushare.Cushare;
import cushare.ElementType;
import cushare.Encoder;
import cushare.EncoderOptions;
import cushare.EncoderTask;
import cushare.HostArray;
import cushare.Layout;
import cushare.Lease;
import cushare.Pipeline;
import cushare.PipelineOptions;
import cushare.Pooling;
import cushare.Precision;
import cushare.Ranked;
import cushare.Request;
import cushare.Results;
import cushare.Signature;
import cushare.Stream;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import kotlin.Pair;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class JavaTest extends SdkTest {
    private static final VarHandle INTS = MethodHandles.arrayElementVarHandle(int[].class);

    @Test
    void scopesTakeLambdasWithOrWithoutAResult() {
        try (Context primary = Context.primary(); Stream stream = primary.stream()) {
            long inside = primary.scope(() -> Driver.current());
            assertEquals(primary.getHandle(), inside);
            stream.scope(() -> assertEquals(inside, Driver.current()));
            Cushare.withDevice(0, () -> assertEquals(inside, Driver.current()));
            assertEquals(0, Driver.current());
        }
    }

    @Test
    void buffersAndLaunchesTakeArraysAndVarargs() {
        Buffer buffer = context.upload(new int[] {1, 2, 3});
        try (buffer) {
            add.launch(1, 3, buffer, buffer, 10, 3);
            assertArrayEquals(new int[] {11, 12, 13}, buffer.downloadInts());
        }
        assertThrows(CudaException.Closed.class, buffer::download);
        assertThrows(CudaException.InvalidArgument.class, () -> add.launch(1, 3, null, null, 10, 3));
    }

    @Test
    void pipelineRunsBlockingOrAsAFuture() throws Exception {
        try (Pipeline pipeline = new Pipeline(context, 2, lane ->
                add.launch(1, 32, lane.getInput(), lane.getOutput(), 1, lane.getRows()))) {
            Layout pair = new Layout(ElementType.INT32, 2);
            pipeline.warmUp(new Signature(pair, pair));
            int[] result = new int[2];
            pipeline.run(new HostArray(new int[] {4, 5}), new HostArray(result));
            assertArrayEquals(new int[] {5, 6}, result);
            pipeline.runFuture(new HostArray(new int[] {7, 8}), new HostArray(result)).get();
            assertArrayEquals(new int[] {8, 9}, result);

            var tooLarge = pipeline.runFuture(new HostArray(new int[1 << 20]), new HostArray(result));
            Throwable cause = assertThrows(ExecutionException.class, tooLarge::get).getCause();
            assertInstanceOf(CudaException.TooLarge.class, cause);
        }
    }

    @Test
    void theBuilderSetsEveryOption() {
        ArraySpec ids = new ArraySpec("ids", ElementType.INT32, "tokens", 2).withValues(0, 9);
        ArraySpec total = new ArraySpec("total", ElementType.INT32);
        PipelineOptions built = PipelineOptions.builder()
                .inputs(ids).outputs(total).maxSize("tokens", 1).maxSize("other", 2).minSize("tokens", 3)
                .maxPackedRequests(4).maxPackedRows(5).maxWaiting(6).lanes(7).maxInputBytes(8).maxOutputBytes(9)
                .graphs(false).maxGraphs(10).maxGraphBytes(12).captureOnDemand(false).laneTimeoutMs(11)
                .name("mine").build();
        assertEquals(
                new PipelineOptions(List.of(ids), List.of(total), Map.of("tokens", 1L, "other", 2L),
                        Map.of("tokens", 3L), 4, 5L, 6L, 7, 8L, 9L, false, 10, 12L, false, 11L, "mine"),
                built);
    }

    @Test
    void declaredRequestsRunBlockingOrAsFutures() throws Exception {
        PipelineOptions options = PipelineOptions.builder()
                .inputs(new ArraySpec("ids", ElementType.INT32, "tokens").withValues(0, 99))
                .outputs(new ArraySpec("next", ElementType.INT32, "tokens"))
                .maxSize("tokens", 8).maxPackedRequests(4).lanes(1).build();
        try (Pipeline pipeline = new Pipeline(context, options, lane -> {
            assertTrue(lane.hasOutputLayouts());
            add.launch(1, 32, lane.getInput(), lane.getOutput(), 1, lane.getRows());
        })) {
            Request byPosition = new Request(new HostArray(new int[] {1, 2}));
            Request byName = new Request(Map.of("ids", new HostArray(new int[] {7})));
            assertArrayEquals(new int[] {2, 3}, pipeline.run(byPosition).get(0).getInts());
            assertArrayEquals(new int[] {8}, pipeline.runFuture(byName).get().get("next").getInts());
            try (Results kept = pipeline.run(byName.keepOnDevice())) {
                assertArrayEquals(new int[] {8}, kept.get("next").getBuffer().downloadInts());
            }
            List<Results> both = pipeline.runManyFuture(List.of(byPosition, byName)).get();
            assertArrayEquals(new int[] {8}, both.get(1).get(0).getInts());
            int[] out = new int[2];
            pipeline.runFuture(byPosition, List.of(new HostArray(out))).get();
            assertArrayEquals(new int[] {2, 3}, out);
            assertThrows(CudaException.InvalidArgument.class, () -> pipeline.run(new Request((HostArray) null)));

            var last = pipeline.runFuture(byName);
            pipeline.finishFuture().get();
            assertArrayEquals(new int[] {8}, last.get().get(0).getInts());
            assertEquals(7, pipeline.metrics().getRequests());
            assertThrows(CudaException.Closed.class, () -> pipeline.run(byName));
        }
    }

    @Test
    void aFutureCopiesItsInputsAtOnceAndWritesNothingOnceItHasEnded() throws Exception {
        Pipeline pipeline = closedAfter(new Pipeline(context, 1, lane -> lane.getOutput().copyFrom(lane.getInput())));
        int[] request = {1, 2};
        int[][] results = new int[4][2];
        List<CompletableFuture<Void>> futures = new ArrayList<>();
        try (Lease held = pipeline.acquire(FixturesKt.intSignature(2))) {
            for (int[] result : results) futures.add(pipeline.runFuture(new HostArray(request), new HostArray(result)));
            Arrays.fill(request, -1);
            DeclaredKt.awaitWaiting(pipeline, 4);
            assertTrue(futures.get(0).cancel(true));
            assertTrue(futures.get(1).complete(null));
            var timedOut = futures.get(2).orTimeout(0, TimeUnit.SECONDS);
            assertInstanceOf(TimeoutException.class, assertThrows(ExecutionException.class, timedOut::get).getCause());
            DeclaredKt.awaitWaiting(pipeline, 1);
        }
        futures.get(3).get();
        assertArrayEquals(new int[][] {{0, 0}, {0, 0}, {0, 0}, {1, 2}}, results);
    }

    @Test
    @NeedsOnnxRuntime
    void anOnnxFileIsServedWithOrWithoutOptions(@TempDir Path folder) {
        Path file = TinyModel.INSTANCE.writeTo(folder);
        PipelineOptions oneLane = PipelineOptions.builder().lanes(1).maxGraphBytes(1L << 30).build();
        try (Pipeline usual = Pipeline.fromOnnx(context, file);
             Pipeline narrow = Pipeline.fromOnnx(context, file.toString(), oneLane)) {
            assertEquals(List.of(2L, 1L), List.of(usual.stats().getLanes(), narrow.stats().getLanes()));
            for (ModelCase each : TinyModel.INSTANCE.getCases()) {
                Request request = new Request(Map.of("input_ids", new HostArray(each.getIds())));
                for (Results results : List.of(usual.run(request), narrow.runFuture(request).join())) {
                    assertArrayEquals(each.getVector(), results.get("embedding").getFloats(), TinyModel.TOLERANCE);
                }
            }
        }
    }

    @Test
    void cancellingFailsOnceTheArraysAreBeingWritten() {
        // The second output is large, so that its copy is still going on when the first is seen.
        int size = 1 << 22;
        Pipeline pipeline = closedAfter(new Pipeline(context, 1, 4, 4 + 4L * size, false, lane -> {
            for (Buffer output : lane.getOutputs()) output.fill(7);
        }));
        for (int round = 0; round < 5; round++) {
            int[] first = new int[1];
            int[] second = new int[size];
            var future = pipeline.runFuture(
                    List.of(new HostArray(new int[1])), List.of(new HostArray(first), new HostArray(second)));
            while ((int) INTS.getVolatile(first, 0) == 0 && !future.isDone()) Thread.onSpinWait();
            assertFalse(future.cancel(true));
            assertTrue(future.isDone() && !future.isCompletedExceptionally());
            assertTrue(Arrays.stream(second).allMatch(value -> value == 7));
        }
    }

    @Test
    @NeedsTestFolders
    void encoderTakesBuiltOptionsAndGivesFutures() {
        TinyFolder folder = new TinyFolder("mean_pooling");
        EncoderOptions options = EncoderOptions.builder().truncate(true).lanes(1).build();
        try (Encoder encoder = new Encoder(folder.getPath(), options)) {
            assertRows(folder.getOutputs(), encoder.embed(folder.getTexts()));
            assertRows(folder.getOutputs(), encoder.embedFuture(folder.getTexts()).join());
            float[] shorter = encoder.embedFuture("tea", CallOptions.builder().dimensions(8).build()).join();
            assertRow(Arrays.copyOf(encoder.embed("tea"), 8), shorter);
            assertEquals(64, encoder.getDimensions());
            encoder.finishFuture().join();
            assertThrows(CudaException.Closed.class, () -> encoder.embed("tea"));
        }
    }

    @Test
    void encoderBuildersSetEveryOption() {
        EncoderOptions built = EncoderOptions.builder()
                .revision("v1").precision(Precision.BFLOAT16).truncate(true).task(EncoderTask.RERANK)
                .pooling(Pooling.CLS).normalize(false).maxTokens(1).lanes(2).maxPackedRequests(3).maxPackedRows(4)
                .maxWaiting(5).laneTimeoutMs(6).devices(1, 0).build();
        EncoderOptions expected = new EncoderOptions(
                "v1", Precision.BFLOAT16, true, EncoderTask.RERANK, Pooling.CLS, false, 1, 2, 3, 4L, 5L, 6L,
                List.of(1, 0));
        assertEquals(expected, built);
        assertEquals(
                new CallOptions("a", "b", 1, false, true),
                CallOptions.builder().prompt("a").promptName("b").dimensions(1).truncate(false).raw(true).build());
    }

    @Test
    @NeedsTestFolders
    void encoderRanksAndClassifies() {
        TinyFolder pairs = new TinyFolder("rerank_token_types");
        TinyFolder labelled = new TinyFolder("classify_label_order");
        TinyFolder tagged = new TinyFolder("classify_tokens");
        try (Encoder reranker = new Encoder(pairs.getPath());
             Encoder classifier = new Encoder(labelled.getPath().toString());
             Encoder tagger = new Encoder(tagged.getPath(), context)) {
            assertRows(pairs.getScores(), reranker.scoreFuture(pairs.getPairs()).join());
            List<String> documents = List.of(pairs.getPairs().get(2).getSecond(), "");
            Ranked best = reranker.rerankFuture("tea", documents, 1).join().get(0);
            assertEquals(1, best.getIndex());
            assertRow(pairs.getScores().get(3), new float[] {best.getScore()});

            assertRow(labelled.getScores().get(2), classifier.classifyFuture("tea").join());
            assertRow(labelled.getScores().get(2), classifier.classifyFuture(List.of("tea")).join().get(0));
            assertRows(tagged.getTokenOutputs().get(2), tagger.classifyTokensFuture("tea").join());
            assertRows(tagged.getTokenOutputs().get(2), tagger.classifyTokensFuture(List.of("tea")).join().get(0));
        }
    }

    @Test
    @NeedsTestFolders
    void nullAmongAnEncodersTextsIsNamed() {
        try (Encoder encoder = new Encoder(new TinyFolder("mean_pooling").getPath());
             Encoder reranker = new Encoder(new TinyFolder("rerank_token_types").getPath())) {
            List<String> texts = Arrays.asList("tea", null);
            Map<String, CompletableFuture<?>> calls = Map.of(
                    "text 1 is null", encoder.embedFuture(texts),
                    "document 1 is null", reranker.rerankFuture("tea", texts),
                    "pair 1 is null", reranker.scoreFuture(Arrays.asList(new Pair<>("a", "b"), null)),
                    "first text of pair 0 is null", reranker.scoreFuture(List.of(new Pair<>(null, "b"))));
            calls.forEach((message, call) -> {
                Throwable cause = assertThrows(ExecutionException.class, call::get).getCause();
                assertInstanceOf(CudaException.InvalidArgument.class, cause);
                assertTrue(cause.getMessage().contains(message), cause.getMessage());
            });
            assertThrows(CudaException.InvalidArgument.class, () -> encoder.embed(texts));
        }
    }
}
