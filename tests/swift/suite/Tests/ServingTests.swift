import Cushare
import XCTest

final class ServingTests: CushareTest {
  func test_sharedPacks_serveThreadsAndTasksInOneRun() async throws {
    let pipeline = try Kernels().tagger()
    let lease = try Tagger.holdLane(of: pipeline)
    let threads = (0..<4).map { number in threadTask { try pipeline.run(Sentence(number).request) } }
    let tasks = (4..<8).map { number in Task { try await pipeline.run(Sentence(number).request) } }
    try await until { try pipeline.metrics().waiting == 8 }
    lease.close()
    for (number, caller) in (threads + tasks).enumerated() {
      try Sentence(number).check(await caller.value)
    }
    let metrics = try pipeline.metrics()
    XCTAssertEqual(metrics.requests, 8)
    XCTAssertEqual(metrics.packs, 1)
    XCTAssertEqual(metrics.rows, (0..<8).map { Sentence($0).ids.count }.reduce(0, +))
  }

  func test_declaredArrays_areTakenByPositionOrNameAndChecked() throws {
    let pipeline = try Kernels().tagger()
    let sentence = Sentence(10, tokens: 3)
    let ids = sentence.ids
    let weights = sentence.weights
    let named: [String: any PipelineInput] = ["ids": ids, "weights": weights]
    let good: [PipelineRequest] = [[ids, weights], ["weights": weights, "ids": ids], PipelineRequest(named)]
    for request in good {
      try sentence.check(pipeline.run(request))
      var outputs = try sentence.blankOutputs()
      try pipeline.run(request, into: &outputs)
      XCTAssertEqual(try integers(in: outputs), [sentence.tags, sentence.total])
    }

    let bad: [(request: PipelineRequest, kind: CudaError.Kind, name: String)] = [
      ([ids.map(Float.init), weights], .invalidArgument, "`ids`"),
      ([ids, try HostArray(weights, shape: [3, 1])], .invalidArgument, "`weights`"),
      ([ids, ramp(2)], .invalidArgument, "`weights`"),
      (["ids": ids, "wieghts": weights], .invalidArgument, "`wieghts`"),
      (["ids": ids, "ids": ids], .invalidArgument, "`ids`"),
      ([ids], .invalidArgument, "`weights`"),
      ([ramp(17), ramp(17)], .tooLarge, "`ids`"),
      ([ramp(3, from: 998), weights], .invalidArgument, "`ids`"),
      ([ramp(4), ramp(4)], .invalidArgument, "`tags`"),
    ]
    for (request, kind, name) in bad {
      var outputs = try sentence.blankOutputs()
      assertFails(kind, saying: name) { try pipeline.run(request, into: &outputs) }
      XCTAssertEqual(try integers(in: outputs), [[-1, -1, -1], [-1]])
    }
  }

  func test_badNeighbour_failsAloneWithTheBodysOwnError() async throws {
    final class Refusal: Error {}
    let refusal = Refusal()
    let kernels = try Kernels()
    let sizes = Locked<[Int]>([])
    var options = Tagger.options
    options.maxSizes = ["tokens": 64]
    options.graphs = false
    let pipeline = try Pipeline(context: kernels.context, options: options) { lane in
      sizes.update { $0.append(lane.shape[0]) }
      guard lane.shape[0] < 48 else { throw refusal }
      try Tagger.enqueue(lane, kernels)
    }
    let lease = try Tagger.holdLane(of: pipeline)
    let good = (0..<3).map { number in Task { try await pipeline.run(Sentence(number).request) } }
    let bad = threadTask { try pipeline.run(Sentence(3, tokens: 48).request) }
    try await until { try pipeline.metrics().waiting == 4 }
    lease.close()
    for (number, caller) in good.enumerated() { try Sentence(number).check(await caller.value) }
    let failure = await bad.result
    XCTAssertThrowsError(try failure.get()) { error in
      XCTAssertEqual((error as? CudaError)?.kind, .body)
      XCTAssertTrue((error as? CudaError)?.cause as? Refusal === refusal, "\(error)")
    }
    XCTAssertEqual(sizes.value.sorted(), [16, 16, 16, 48, 64])
  }

  func test_manyRequests_passTheQueuesBoundAndLetLoneOnesIn() async throws {
    let kernels = try Kernels()
    let permits = DispatchSemaphore(value: 0)
    var options = Tagger.options
    options.maxWaiting = 4
    options.graphs = false
    // Each pack takes a permit, so the test decides how far the batch gets.
    let pipeline = try Pipeline(context: kernels.context, options: options) { lane in
      guard permits.wait(timeout: .now() + patience) == .success else { throw Failure("a pack got no permit") }
      try Tagger.enqueue(lane, kernels)
    }
    let sentences = (0..<200).map { Sentence($0) }
    let batch = Task { try await pipeline.runMany(sentences.map(\.request)) }
    try await until { try pipeline.metrics().waiting == 8 }
    let lone = (500..<502).map { number in Task { try await pipeline.run(Sentence(number).request) } }
    try await until { try pipeline.metrics().waiting == 10 }
    for _ in 0..<4 { permits.signal() }
    for (index, caller) in lone.enumerated() { try Sentence(500 + index).check(await caller.value) }
    XCTAssertLessThanOrEqual(try pipeline.metrics().requests, 4 * 8)

    for _ in sentences { permits.signal() }
    let results = try await batch.value
    XCTAssertEqual(results.count, sentences.count)
    for (sentence, result) in zip(sentences, results) { try sentence.check(result) }
  }

  func test_arraysOnTheDevice_shareAPackWithHostRequests() async throws {
    let kernels = try Kernels()
    let pipeline = try kernels.tagger()
    let context = kernels.context
    let sentence = Sentence(23)
    let good: PipelineRequest = try [context.upload(sentence.ids), context.upload(sentence.weights)]
    let bad: PipelineRequest = try ["ids": context.upload(ramp(2, from: 999)), "weights": ramp(2)]
    let lease = try Tagger.holdLane(of: pipeline)
    let onDevice = Task { try await pipeline.run(good, keepOnDevice: true) }
    let outOfRange = Task { try await pipeline.run(bad, keepOnDevice: true) }
    let onHost = Task { try await pipeline.run(Sentence(4).request) }
    try await until { try pipeline.metrics().waiting == 3 }
    lease.close()

    let kept = try await onDevice.value
    XCTAssertEqual(try kept["tags"].layout, Layout(Int32.self, [sentence.ids.count]))
    XCTAssertEqual(try kept["tags"].buffer.download(), sentence.tags)
    XCTAssertEqual(try kept["total"].buffer.download(), sentence.total)
    try Sentence(4).check(await onHost.value)
    let failure = await outOfRange.result
    assertFails(.invalidArgument, saying: "`ids`", failure.get)
    XCTAssertEqual(try pipeline.metrics().packs, 1)
  }

  func test_fullQueue_refusesAtOnceAndHasRoomAfterACancellation() async throws {
    let pipeline = try Kernels().tagger(maxWaiting: 2)
    let lease = try Tagger.holdLane(of: pipeline)
    let first = Task { try await pipeline.run(Sentence(1).request) }
    let cancelled = Task { try await pipeline.run(Sentence(2).request) }
    try await until { try pipeline.metrics().waiting == 2 }
    assertFails(.timeout) { try pipeline.run(Sentence(3).request) }
    cancelled.cancel()
    await assertCancelled(cancelled)
    XCTAssertEqual(try pipeline.metrics().waiting, 1)

    let last = Task { try await pipeline.run(Sentence(4).request) }
    try await until { try pipeline.metrics().waiting == 2 }
    lease.close()
    try Sentence(1).check(await first.value)
    try Sentence(4).check(await last.value)
    let metrics = try pipeline.metrics()
    XCTAssertEqual(metrics.errors, ["Timeout": 1])
    XCTAssertEqual(metrics.cancelled, 1)
    XCTAssertEqual(metrics.requests, 2)
    XCTAssertEqual(metrics.latency.counts.reduce(0, +), 2)
    XCTAssertEqual(metrics.waiting, 0)
  }

  func test_finishing_servesThoseThatWaitAndRefusesTheRest() async throws {
    for blocks in [true, false] {
      let pipeline = try Kernels().tagger(maxWaiting: 3)
      let lease = try Tagger.holdLane(of: pipeline)
      let waiters = (0..<3).map { number in Task { try await pipeline.run(Sentence(number).request) } }
      try await until { try pipeline.metrics().waiting == 3 }
      let finishing = blocks ? threadTask { try pipeline.finish() } : Task { try await pipeline.finish() }
      // The queue is full, so a new request gets a time-out until finishing has begun.
      try await until {
        do {
          _ = try pipeline.run(Sentence(9).request)
          throw Failure("a new request was served")
        } catch CudaError.timeout {
          return false
        } catch CudaError.closed {
          return true
        }
      }
      XCTAssertEqual(try pipeline.metrics().waiting, 3)
      lease.close()
      try await finishing.value
      for (number, caller) in waiters.enumerated() { try Sentence(number).check(await caller.value) }
      assertFails(.closed) { try pipeline.stats() }
      XCTAssertEqual(try pipeline.metrics().requests, 3)
    }
  }

  func test_warmedUp_logsItsProgressAndNeverCallsTheBodyAgain() throws {
    let kernels = try Kernels()
    let calls = Locked(0)
    let pipeline = try Pipeline(context: kernels.context, options: Tagger.options) { lane in
      calls.update { $0 += 1 }
      try Tagger.enqueue(lane, kernels)
    }
    let progress = Locked<[String]>([])
    let warnings = Locked<[String]>([])
    setInfoLogger { text in progress.update { $0.append(text) } }
    setLogger { text in warnings.update { $0.append(text) } }
    defer {
      setInfoLogger(nil)
      setLogger(nil)
    }
    try pipeline.warmUpAll()
    XCTAssertEqual(progress.value.last?.contains("warmed up 8 of 8 sizes"), true, "\(progress.value)")
    XCTAssertEqual(warnings.value, [])

    let warm = calls.value
    for count in 1...8 {
      let sentences = (0..<count).map { Sentence($0, tokens: 15) }
      for (sentence, result) in zip(sentences, try pipeline.runMany(sentences.map(\.request))) {
        try sentence.check(result)
      }
    }
    XCTAssertEqual(try pipeline.metrics().packs, 8)
    XCTAssertEqual(calls.value, warm)
  }
}
