import Cushare
import XCTest

final class KernelTests: CushareTest {
  private func features() throws -> Module { try Context.primary().load(path: testFile("tests/kernels/features.cu")) }

  /// Runs a kernel on `blocks + 1` zeros, and gives what it leaves there.
  private func results(of kernel: Kernel, blocks: Int) throws -> [Int32] {
    let out = try Context.primary().upload([Int32](repeating: 0, count: blocks + 1))
    try kernel.launch(grid: blocks, block: 1, arguments: out)
    return try out.download()
  }

  func test_cppNames_findTheirKernels() throws {
    let module = try features()
    for (name, expected) in ["put(int*)": Int32(1), "ops::add": 1, "width<double>": 8] {
      XCTAssertEqual(try results(of: module.kernel(name), blocks: 1)[0], expected, name)
    }
    assertFails(.notFound, saying: "`put(float*)`, `put(int*)`") { try module.kernel("put") }
  }

  func test_moduleVariables_areBuffers() throws {
    let module = try features()
    try module.variable("amount").write([Int32(7)])
    XCTAssertEqual(try results(of: module.kernel("add"), blocks: 2), [7, 7, 0])
    XCTAssertEqual(try module.variable("calls").download(), [Int32(2)])
    assertFails(.notFound, saying: "`amount`, `calls`") { try module.variable("absent") }
  }

  func test_gridBarrier_runsOrIsRefused() throws {
    let module = try features()
    let census = try module.kernel("census")
    XCTAssertEqual(try results(of: census, blocks: 3), [3, 3, 3, 3])
    let most = try census.maxActiveBlocks(blockThreads: 1)
    assertFails(.invalidArgument, saying: "holds \(most)") { try results(of: census, blocks: most + 1) }
    XCTAssertFalse(try module.kernel("add").isCooperative)
    XCTAssertTrue(try module.kernel("add").cooperative().isCooperative)
  }

  func test_emptyGrid_doesNothing() throws {
    XCTAssertEqual(try results(of: features().kernel("put(int*)"), blocks: 0), [0])
  }
}
