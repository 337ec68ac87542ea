import Cushare
import XCTest

final class HealthTests: CushareTest {
  func test_diagnose_findsNoFaultOnAWorkingMachine() throws {
    let findings = diagnose()
    XCTAssertEqual(findings.map(\.topic), ["driver"] + (try devices().map { _ in "devices" }) + ["nvrtc", "cache"])
    XCTAssertEqual(findings.compactMap(\.remedy), [])
    XCTAssertEqual(findings[0].detail.contains("simulated"), Driver.isSimulated, findings[0].detail)
    XCTAssertTrue(findings[1].detail.contains(try devices()[0].name), findings[1].detail)
  }

  func test_kernelFault_reachesEveryWaiterAndHealth() async throws {
    try await inNewProcess {
      let kernels = try Kernels()
      let gate = try Gate(kernels)
      let (stream, pipeline) = (try kernels.context.stream(), try kernels.incrementer(lanes: 1))
      let full = try kernels.incrementer(lanes: 1)
      let lease = try await full.acquire(Signature(inputs: [Layout(Int32.self, [1])], outputs: []))
      defer { lease.close() }
      let queued = Task { _ = try await full.run(ramp(4)) }
      XCTAssertEqual(health(), HealthReport(state: .healthy, cause: nil))
      let waiter = Task { try await stream.withTaskScope { try await faultBehind(gate, kernels) } }
      let server = Task { while true { _ = try await pipeline.run(ramp(4)) } }
      try await until { try !stream.isDone && pipeline.stats().graphHits > 2 && full.stats().waiting == 1 }
      gate.open()

      let results = await [waiter.result, server.result, queued.result, Result { try onThread(stream.synchronize) }]
      let cause = try XCTUnwrap(health().cause)
      XCTAssertEqual(health().state, .fatal)
      XCTAssertTrue(cause.contains("ILLEGAL_ADDRESS") && cause.contains("restart"), cause)
      for result in results { assertFails(.fatal, saying: cause, result.get) }
      assertFails(.fatal, saying: cause) { try kernels.context.alloc(nbytes: 4) }
      // The wild store is the one violation that this test is allowed.
      if Driver.isSimulated { XCTAssertLessThanOrEqual(try Simulator().takeViolations().count, 1) }
    }
    try drain()
    XCTAssertEqual(stats().destructorErrors, 0)
  }

  func test_reset_losesOldObjectsAndAllowsNewOnes() throws {
    try inNewProcess {
      do {
        let kernels = try Kernels()
        let buffer = try kernels.context.upload(ramp(4))
        try kernels.context.synchronize()
        try Driver.resetPrimary(device: 0)
        XCTAssertEqual(try [health().state, kernels.context.health().state], [.contextLost, .contextLost])
        assertFails(.contextLost) { try buffer.download(as: Int32.self) }
      }
      XCTAssertEqual(try Kernels().adding(1, to: ramp(4)), ramp(4, from: 1))
      try drain()
      XCTAssertEqual(health().state, .healthy)
    }
  }

  func test_aMemoryLimit_refusesAndLeavesTheContextUsable() throws {
    let context = try Context.create()
    try context.setMemoryLimit(nbytes: 1 << 20)
    assertFails(.outOfMemory) { try context.alloc(nbytes: 2 << 20) }
    try context.setMemoryLimit(nbytes: nil)
    XCTAssertEqual(try context.alloc(nbytes: 2 << 20).nbytes, 2 << 20)
    XCTAssertEqual(try context.health().state, .healthy)
  }

  func test_aDriverError_givesItsCallAndCode() throws {
    try needSimulator("an injected failure")
    let buffer = try Context.primary().alloc(nbytes: 4)
    try Simulator().failCall("cuMemsetD8Async", nth: 1, code: 1)
    XCTAssertThrowsError(try [UInt8(0)].withUnsafeBytes(buffer.fill(pattern:))) {
      let error = $0 as? CudaError
      XCTAssertEqual(error?.kind, .driver)
      XCTAssertEqual(error?.call, "cuMemsetD8Async")
      XCTAssertEqual(error?.code, 1)
    }
  }

  func test_aFailureWhileFreeing_goesToTheLoggerOrElseStandardError() throws {
    try needSimulator("an injected failure")
    guard isChild else {
      let child = try runChild()
      child.assertPassed()
      let lines = child.errors.split(separator: "\n")
      XCTAssertEqual(lines.map { $0.hasPrefix("cushare: warning: ") && $0.contains("cuModuleUnload") }, [true, true])
      return
    }
    func failToFree() throws {
      let module = try Context.primary().load(path: testFile("tests/kernels/kernels.ptx"))
      try Simulator().failCall("cuModuleUnload", nth: 1, code: 1)
      module.close()
      try drain()
    }
    let warnings = Locked<[String]>([])
    try failToFree()
    setLogger { text in warnings.update { $0.append(text) } }
    try failToFree()
    setLogger(nil)
    try failToFree()
    XCTAssertEqual(warnings.value.map { $0.contains("cuModuleUnload") }, [true], "\(warnings.value)")
    XCTAssertEqual(stats().destructorErrors, 3)
  }
}

/// Writes to a wild address on the current stream once the gate opens, and waits for that.
private func faultBehind(_ gate: Gate, _ kernels: Kernels) async throws {
  try gate.stallCurrentStream()
  try kernels.store.launch(grid: 1, block: 1, arguments: Address(8), UInt32(1))
  try await kernels.context.currentStream().finished()
}
