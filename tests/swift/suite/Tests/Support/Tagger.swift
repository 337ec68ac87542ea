import Cushare
import XCTest

/// A packing pipeline's arrays and work: `tags` is `ids` plus 1, row by row, and `total` is the sum of `weights`.
enum Tagger {
  static let options = PipelineOptions(
    inputs: [ArraySpec("ids", Int32.self, ["tokens"], values: 0..<1000), ArraySpec("weights", Int32.self, ["tokens"])],
    outputs: [ArraySpec("tags", Int32.self, ["tokens"]), ArraySpec("total", Int32.self, [])],
    maxSizes: ["tokens": 16], maxPackedRequests: 8, lanes: 1)

  static func enqueue(_ lane: Lane, _ kernels: Kernels) throws {
    let inputs = try lane.inputs
    let outputs = try lane.outputs
    let offsets = try XCTUnwrap(lane.offsets)
    try kernels.add(1, from: inputs[0], to: outputs[0])
    try kernels.segmentSum.launch(grid: offsets.nbytes / 4 - 1, block: 1, arguments: inputs[1], offsets, outputs[1])
  }

  /// While the lease is open, every request to a pipeline of one lane has to queue.
  static func holdLane(of pipeline: Pipeline) throws -> Lease {
    let row = Layout(Int32.self, [1])
    return try pipeline.acquire(Signature(inputs: [row, row], outputs: [row, Layout(Int32.self, [])]))
  }
}

extension Kernels {
  func tagger(maxWaiting: Int? = nil) throws -> Pipeline {
    var options = Tagger.options
    options.maxWaiting = maxWaiting
    return try Pipeline(context: context, options: options) { try Tagger.enqueue($0, self) }
  }
}

/// One caller's arrays for the tagger. No two numbers below 900 give the same.
struct Sentence {
  let ids, weights: [Int32]

  init(_ number: Int, tokens: Int? = nil) {
    ids = ramp(tokens ?? 1 + number % 5, from: number)
    weights = ramp(ids.count, from: 2000 + 7 * number)
  }

  var request: PipelineRequest { [ids, weights] }
  var tags: [Int32] { ids.map { $0 + 1 } }
  var total: [Int32] { [weights.reduce(0, +)] }

  func check(_ result: PipelineResult, file: StaticString = #filePath, line: UInt = #line) throws {
    XCTAssertEqual(try result["tags"].values(), tags, file: file, line: line)
    XCTAssertEqual(try result["total"].values(), total, file: file, line: line)
  }

  /// Arrays of the right size for its results, which hold -1.
  func blankOutputs() throws -> [HostArray] {
    try [HostArray([Int32](repeating: -1, count: ids.count)), HostArray([Int32(-1)], shape: [])]
  }
}

func integers(in arrays: [HostArray]) throws -> [[Int32]] { try arrays.map { try $0.values() } }

/// Makes a blocking call on a thread of its own.
func threadTask<Value: Sendable>(_ body: @escaping @Sendable () throws -> Value) -> Task<Value, any Error> {
  Task {
    try await withCheckedThrowingContinuation { continuation in
      Thread.detachNewThread { continuation.resume(with: Result(catching: body)) }
    }
  }
}
