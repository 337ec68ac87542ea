import Cushare
import XCTest

final class GraphTests: CushareTest {
  /// Enough requests for a shape to get a graph, have it checked, and replay it.
  private let recurring: Int32 = 6

  func test_discardGraphs_letsAChangedHostValueThrough() throws {
    let kernels = try Kernels()
    let amount = Locked(1)
    let pipeline = try Pipeline(context: kernels.context, lanes: 1) { lane in
      try kernels.add(amount.value, from: lane.input, to: lane.output)
    }
    let layout = Layout(Int32.self, [1])
    try pipeline.warmUp(Signature(inputs: [layout], outputs: [layout]))
    amount.update { $0 = 10 }
    XCTAssertEqual(try pipeline.run([Int32(0)], shape: [1]), [1])

    try pipeline.discardGraphs()
    for value in 0..<recurring {
      XCTAssertEqual(try pipeline.run([value], shape: [1]), [value + 10])
    }
    XCTAssertEqual(try pipeline.stats().graphs, 1)
  }

  func test_aBufferThatIsClosedAndReplaced_isCapturedAgain() throws {
    let kernels = try Kernels()
    let table = Locked(try kernels.context.upload([Int32(0)]))
    let pipeline = try Pipeline(context: kernels.context, lanes: 1) { lane in
      try kernels.add(0, from: table.value, to: lane.output)
    }
    for entry: Int32 in [2, 5, 7] {
      let replacement = try kernels.context.upload([entry])
      table.value.close()
      table.update { $0 = replacement }
      let hits = try pipeline.stats().graphHits
      for value in 0..<recurring {
        XCTAssertEqual(try pipeline.run([value], shape: [1]), [entry])
      }
      XCTAssertGreaterThan(try pipeline.stats().graphHits, hits)
    }
  }
}
