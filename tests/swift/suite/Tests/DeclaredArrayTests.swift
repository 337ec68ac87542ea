import Cushare
import XCTest

final class DeclaredArrayTests: CushareTest {
  /// One input and one output, which is the input plus 1.
  private func incrementer() throws -> Pipeline {
    let kernels = try Kernels()
    let options = PipelineOptions(
      inputs: [ArraySpec("x", Int32.self, ["rows"])], outputs: [ArraySpec("y", Int32.self, ["rows"])],
      maxSizes: ["rows": 16], maxPackedRequests: 4, lanes: 1)
    return try Pipeline(context: kernels.context, options: options) {
      try kernels.add(1, from: $0.input, to: $0.output)
    }
  }

  func test_specs_comeBackAsTheyWereDeclared() throws {
    let width = 3
    let options = PipelineOptions(
      inputs: [
        ArraySpec("ids", Int64.self, ["tokens", width], values: 0..<10),
        ArraySpec("kinds", Int64.self, ["tokens"], values: .min ... .max, isOptional: true),
      ],
      outputs: [ArraySpec("vector", Float16.self, [4])], maxSizes: ["tokens": 9])
    let pipeline = try Pipeline(context: .primary(), options: options) { _ in }
    XCTAssertEqual(pipeline.inputs, options.inputs)
    XCTAssertEqual(pipeline.inputs[0].shape, [.named(name: "tokens"), .fixed(size: 3)])
    XCTAssertEqual(pipeline.inputs.map(\.values), [.init(lowest: 0, highest: 9), .init(lowest: .min, highest: .max)])
    XCTAssertEqual(pipeline.inputs.map(\.isOptional), [false, true])
    XCTAssertEqual(pipeline.outputs, [ArraySpec(name: "vector", element: .float16, shape: [.fixed(size: 4)])])
    XCTAssertEqual(pipeline.maxSizes, ["tokens": 9])
  }

  func test_badDeclarations_areThrownAndNeverTrap() throws {
    func make(_ options: PipelineOptions) throws -> Pipeline {
      try Pipeline(context: .primary(), options: options) { _ in }
    }
    for values in [0..<0, Int.min..<Int.min] {
      assertFails(.invalidArgument, saying: "`ids`") {
        try make(PipelineOptions(inputs: [ArraySpec("ids", Int32.self, [1], values: values)]))
      }
    }
    assertFails(.invalidArgument) { try make(PipelineOptions(inputs: [ArraySpec("ids", Int32.self, [-1])])) }
    assertFails(.invalidArgument) { try make(PipelineOptions(maxWaiting: -1)) }
    assertFails(.tooLarge) { try make(PipelineOptions(lanes: 1 << 32)) }
  }

  func test_aSingleOutput_comesBackBareOrGoesIntoAnArray() throws {
    let pipeline = try incrementer()
    XCTAssertEqual(try pipeline.run([ramp(5)[2...]], returning: Int32.self), [3, 4, 5])
    XCTAssertEqual(try pipeline.run([ramp(0)], returning: Int32.self), [])
    XCTAssertEqual(try pipeline.run(ramp(2)), [1, 2])
    var output = ramp(2, from: 50)
    try pipeline.run(["x": ramp(2)], into: &output)
    XCTAssertEqual(output, [1, 2])

    var floats = [Float(7), 7]
    assertFails(.invalidArgument, saying: "`y`") { try pipeline.run([ramp(3, from: 9)], into: &output) }
    assertFails(.invalidArgument, saying: "`y`") { try pipeline.run([ramp(2)], into: &floats) }
    assertFails(.invalidArgument, saying: "int32, not Float") { try pipeline.run([ramp(2)], returning: Float.self) }
    XCTAssertEqual(output, [1, 2])
    XCTAssertEqual(floats, [7, 7])
  }

  func test_aSingleOutput_isAwaited() async throws {
    let pipeline = try incrementer()
    var output = try await pipeline.run([ramp(2)], returning: Int32.self)
    XCTAssertEqual(output, [1, 2])
    try await pipeline.run([output], into: &output)
    XCTAssertEqual(output, [2, 3])
  }

  func test_aResult_refusesWhatItDoesNotHold() throws {
    let pipeline = try Kernels().tagger()
    let request = Sentence(1).request
    let result = try pipeline.run(request)
    XCTAssertEqual(try result.arrays.map { try $0.layout }, [Layout(Int32.self, [2]), Layout(Int32.self, [])])
    XCTAssertEqual(try result[1].values(), Sentence(1).total)
    assertFails(.invalidArgument, saying: "no output 2") { try result[2] }
    assertFails(.invalidArgument, saying: "no output -1") { try result[-1] }
    assertFails(.invalidArgument, saying: "`tags`, `total`") { try result["tag"] }
    assertFails(.invalidArgument, saying: "not Float") { try result[0].values(as: Float.self) }
    assertFails(.invalidArgument, saying: "keepOnDevice") { try result[0].buffer }
    assertFails(.invalidArgument, saying: "on the device") {
      try pipeline.run(request, keepOnDevice: true)[0].values(as: Int32.self)
    }
    assertFails(.invalidArgument, saying: "2 outputs") { try pipeline.run(request, returning: Int32.self) }
    var one = ramp(2)
    assertFails(.invalidArgument, saying: "2 outputs") { try pipeline.run(request, into: &one) }
  }

  func test_aResult_canBeTheNextRequestsInput() throws {
    let pipeline = try incrementer()
    for keepOnDevice in [false, true] {
      let results = try pipeline.runMany([[ramp(2)], [ramp(3, from: 10)]], keepOnDevice: keepOnDevice)
      let again = try results.map { try pipeline.run([$0["y"]], returning: Int32.self) }
      XCTAssertEqual(again, [[2, 3], [12, 13, 14]])
    }
    XCTAssertEqual(try pipeline.runMany([PipelineRequest]()).count, 0)
  }

  func test_everyElementType_comesBackAtItsOwnSize() throws {
    let context = try Context.primary()
    let pipeline = try Pipeline(context: context, lanes: 1, graphs: false) { _ in }
    for element in ElementType.allCases {
      let outputs = try pipeline.run(inputs: [HostArray(ramp(1))], outputs: [Layout(element: element, shape: [3])])
      XCTAssertEqual(outputs.map(\.layout), [Layout(element: element, shape: [3])])
    }
  }

  func test_inputsThatWouldBeMisread_areRefused() throws {
    struct Wide: CudaElement {
      static var elementType: ElementType { .int32 }
      let value: Int64
    }
    let kernels = try Kernels()
    let pipeline = try kernels.tagger()
    assertFails(.invalidArgument, saying: "must take 4") { try pipeline.run([ramp(1), [Wide(value: 1)]]) }
    assertFails(.invalidArgument, saying: "element type") {
      try pipeline.run([ramp(1), kernels.context.alloc(nbytes: 4)])
    }
    assertFails(.invalidArgument, saying: "request 1") { try pipeline.runMany([Sentence(1).request, [ramp(1)]]) }
    let closed = try kernels.context.upload(ramp(1))
    closed.close()
    assertFails(.closed) { try pipeline.run([ramp(1), closed]) }
  }

  func test_negativeShapes_areInvalidInEveryCall() async throws {
    let pipeline = try Kernels().incrementer()
    let negative = Signature(inputs: [Layout(Int32.self, [-1])], outputs: [])
    assertFails(.invalidArgument) { try pipeline.warmUp(negative) }
    assertFails(.invalidArgument) { try pipeline.run(PipelineRequest([ramp(1)], outputs: negative.inputs)) }
    let awaited = await Task { try await pipeline.run(ramp(8), shape: [-2, -4]) }.result
    assertFails(.invalidArgument, awaited.get)
  }

  func test_aCancelledRequest_leavesItsOutputsUntouched() async throws {
    let kernels = try Kernels()
    let gate = try Gate(kernels)
    let pipeline = try Pipeline(context: kernels.context, options: Tagger.options) { lane in
      try gate.stallCurrentStream()
      try Tagger.enqueue(lane, kernels)
    }
    let caller = Task {
      var outputs = try Sentence(1).blankOutputs()
      do {
        try await pipeline.run(Sentence(1).request, into: &outputs)
        XCTFail("a cancelled request was served")
      } catch is CancellationError {
        gate.open()
      }
      return outputs
    }
    try await until { try pipeline.stats().graphMisses == 1 }
    caller.cancel()
    let untouched = try await caller.value
    var outputs = try Sentence(6).blankOutputs()
    try await pipeline.run(Sentence(6).request, into: &outputs)
    XCTAssertEqual(try integers(in: outputs), [Sentence(6).tags, Sentence(6).total])
    XCTAssertEqual(try integers(in: untouched), [[-1, -1], [-1]])
  }

  func test_positions_restartForEachRequestOfAPack() throws {
    let options = PipelineOptions(
      inputs: [ArraySpec("x", Int32.self, ["rows"])], outputs: [ArraySpec("places", Int32.self, ["rows"])],
      maxSizes: ["rows": 4], maxPackedRequests: 4, lanes: 1)
    let pipeline = try Pipeline(context: .primary(), options: options) { lane in
      try lane.output.copy(from: XCTUnwrap(lane.positions))
    }
    let results = try pipeline.runMany([[ramp(3, from: 7)], [ramp(2, from: 7)]])
    XCTAssertEqual(try results.map { try $0[0].values(as: Int32.self) }, [[0, 1, 2], [0, 1]])
    XCTAssertEqual(try pipeline.metrics().packs, 1)
  }

  func test_theBody_saysOutputsThatNoOneElseHas() throws {
    let kernels = try Kernels()
    let pipeline = try Pipeline(context: kernels.context, lanes: 1) { lane in
      if !lane.hasOutputLayouts { try lane.setOutputLayouts([Layout(Int32.self, [lane.shape[0] / 2])]) }
      try kernels.add(1, from: lane.input, to: lane.output)
    }
    for start in 0..<4 {
      XCTAssertEqual(try pipeline.run([ramp(4, from: start)], returning: Int32.self), ramp(2, from: start + 1))
    }
    let stated = try pipeline.run(PipelineRequest([ramp(4)], outputs: [Layout(Int32.self, [3])]))
    XCTAssertEqual(try stated[0].values(), ramp(3, from: 1))
    assertFails(.invalidArgument, saying: "declares none") { try stated["y"] }
  }

  func test_aBodysError_reachesEveryCallThatRunsItAndIsThenFreed() async throws {
    final class Refusal: Error {
      static let alive = Locked(0)
      init() { Self.alive.update { $0 += 1 } }
      deinit { Self.alive.update { $0 -= 1 } }
    }
    let pipeline = try Pipeline(context: .primary(), options: Tagger.options) { _ in throw Refusal() }
    let request = Sentence(1).request
    let calls: [() throws -> Void] = [
      { _ = try pipeline.run(request) },
      { _ = try pipeline.runMany([request, request, request]) },
      { try pipeline.warmUpAll() },
      {
        let lease = try Tagger.holdLane(of: pipeline)
        for index in 0..<2 { try lease.writeInput(index, from: ramp(1)) }
        try lease.submit()
      },
    ]
    for call in calls {
      XCTAssertThrowsError(try call()) { XCTAssertTrue(($0 as? CudaError)?.cause is Refusal, "\($0)") }
    }
    try await until { Refusal.alive.value == 0 }
  }

  func test_anSdkErrorInABody_keepsItsKindAcrossThreads() async throws {
    let context = try Context.primary()
    let pipeline = try Pipeline(context: context, options: Tagger.options) { _ in
      _ = try context.load(path: "/no/such.ptx")
    }
    let result = await Task { try await pipeline.run(Sentence(1).request) }.result
    assertFails(.notFound, saying: "/no/such.ptx", result.get)
  }

  func test_aResultThatTheHostHasNoRoomFor_isThrown() throws {
    try needSimulator("a limit on the address space, which the driver would not survive")
    try inNewProcess {
      let pipeline = try Kernels().incrementer()
      let pages = try String(contentsOfFile: "/proc/self/statm", encoding: .utf8).prefix { $0 != " " }
      let room = try rlim_t(XCTUnwrap(Int(pages)) * Int(getpagesize()) + (512 << 20))
      var limit = rlimit(rlim_cur: room, rlim_max: room)
      XCTAssertEqual(setrlimit(__rlimit_resource_t(RLIMIT_AS.rawValue), &limit), 0)
      assertFails(.outOfMemory, saying: "host") {
        try pipeline.run(ramp(1), returning: UInt8.self, outputShape: [1 << 30])
      }
    }
  }
}
