import Cushare
import XCTest

final class StreamTests: CushareTest {
  func test_streamPerThread_survivesADetourToAnotherContext() throws {
    try checkDetour(to: .create())
  }

  func test_streamPerThread_survivesADetourToAnotherDevice() throws {
    try needSimulator("two devices")
    try checkDetour(to: .primary(device: 1))
  }

  private func checkDetour(to other: Context) throws {
    let context = try Context.primary()
    let mine = try context.currentStream().handle
    XCTAssertEqual(try context.currentStream().handle, mine)
    XCTAssertNotEqual(try onThread { try context.currentStream().handle }, mine)
    XCTAssertNotEqual(try other.withScope { try other.currentStream().handle }, mine)
    XCTAssertEqual(try context.currentStream().handle, mine)
  }

  func test_streamPerTask_holdsWhileTasksInterleave() async throws {
    let kernels = try Kernels()
    let turn = Locked(0)
    try await withThrowingTaskGroup(of: Void.self) { group in
      for index in 0..<2 {
        group.addTask {
          let stream = try kernels.context.stream()
          try await stream.withTaskScope {
            for round in 0..<20 {
              try await until { turn.value % 2 == index }
              XCTAssertEqual(try kernels.context.currentStream().handle, try stream.handle)
              XCTAssertEqual(try kernels.adding(round, to: ramp(4)), ramp(4, from: round))
              XCTAssertEqual(try Driver.current(), 0)
              turn.update { $0 += 1 }
            }
          }
          XCTAssertNotEqual(try kernels.context.currentStream().handle, try stream.handle)
        }
      }
      try await group.waitForAll()
    }
    XCTAssertEqual(turn.value, 40)
  }

  func test_taskScope_nestsReachesChildrenAndYieldsToAThreadScope() async throws {
    let (context, other) = (try Context.primary(), try Context.create())
    let (outer, inner, elsewhere) = (try context.stream(), try context.stream(), try other.stream())
    try await outer.withTaskScope {
      async let inChild = context.currentStream()
      let child = try await inChild
      XCTAssertEqual(child, outer)
      let detached = try await Task.detached { try context.currentStream() }.value
      XCTAssertNotEqual(detached, outer)
      let nested = try await inner.withTaskScope { try context.currentStream() }
      XCTAssertEqual(nested, inner)
      let both = try await elsewhere.withTaskScope { try [context.currentStream(), other.currentStream()] }
      XCTAssertEqual(both, [outer, elsewhere])
      XCTAssertEqual(try inner.withScope(context.currentStream), inner)
      XCTAssertEqual(try elsewhere.withScope(context.currentStream), outer)
      XCTAssertEqual(try context.withScope(context.currentStream), outer)
    }
  }

  func test_taskScope_receivesTheTasksWork() async throws {
    let kernels = try Kernels()
    let (stream, gate) = (try kernels.context.stream(), try Gate(kernels))
    try await stream.withTaskScope {
      await Task.yield()
      try gate.stallCurrentStream()
    }
    XCTAssertFalse(try stream.isDone)
    gate.open()
    try await stream.finished()
    XCTAssertTrue(try stream.isDone)
  }

  func test_streamScope_setsStreamAndContextAndRestoresBothAfterAnError() throws {
    let context = try Context.primary()
    let (usual, stream) = (try context.currentStream(), try context.stream())
    XCTAssertThrowsError(
      try stream.withScope {
        XCTAssertEqual(try context.currentStream(), stream)
        XCTAssertEqual(try Driver.current(), try context.handle)
        throw Failure("inside")
      })
    XCTAssertEqual(try context.currentStream(), usual)
    XCTAssertEqual(try Driver.current(), 0)
  }

  func test_reusedStream_hasNoneOfItsLastOwnersWaits() throws {
    let kernels = try Kernels()
    let gate = try Gate(kernels)
    defer { gate.open() }
    let stalled = try kernels.context.currentStream()
    let waiter = try kernels.context.stream()
    try gate.stallCurrentStream()
    try waiter.wait(for: stalled)
    waiter.close()
    XCTAssertTrue(try kernels.context.stream().isDone)
  }

  func test_handOff_seesFinishedData() throws {
    let kernels = try Kernels()
    let gate = try Gate(kernels)
    let (shared, copy) = (try kernels.context.upload(ramp(64)), try kernels.context.upload(ramp(64)))
    try kernels.context.synchronize()
    let (queued, used) = (Barrier(2), Barrier(2))
    try onThreads(2) { index in
      if index == 0 {
        try gate.stallCurrentStream()
        try kernels.add(100, from: shared, to: shared)
        try queued.wait()
        try used.wait()
        gate.open()
      } else {
        try queued.wait()
        try kernels.add(1, from: shared.readonly(), to: copy)
        XCTAssertFalse(try kernels.context.currentStream().isDone)
        try used.wait()
        XCTAssertEqual(try copy.download(), ramp(64, from: 101))
      }
    }
  }

  func test_waits_blockNoThread() async throws {
    let kernels = try Kernels()
    let (stream, event, gate) = (try kernels.context.stream(), try kernels.context.event(), try Gate(kernels))
    try stream.withScope(gate.stallCurrentStream)
    try stream.record(event)
    // More waiters than the executor has threads: if they blocked, the last would never start.
    let count = 4 * ProcessInfo.processInfo.activeProcessorCount
    let (started, finished) = (Locked(0), Locked(0))
    try await withThrowingTaskGroup(of: Void.self) { group in
      for index in 0..<count {
        group.addTask {
          started.update { $0 += 1 }
          if index % 2 == 0 { try await stream.finished() } else { try await event.finished() }
          finished.update { $0 += 1 }
        }
      }
      try await until { started.value == count }
      XCTAssertEqual(finished.value, 0)
      gate.open()
      try await group.waitForAll()
    }
    XCTAssertEqual(finished.value, count)
  }

  func test_cancellingAWait_returnsAtOnceAndLeavesTheWorkRunning() async throws {
    let kernels = try Kernels()
    let (stream, gate, buffer) = (try kernels.context.stream(), try Gate(kernels), try kernels.context.upload(ramp(8)))
    try stream.withScope {
      try gate.stallCurrentStream()
      try kernels.add(5, from: buffer, to: buffer)
    }
    // Cancelling races with the first poll, so each round may meet the wait at another point.
    for round in 0..<200 {
      let waiter = Task { try await stream.finished() }
      for _ in 0..<round % 10 { await Task.yield() }
      waiter.cancel()
      await assertCancelled(waiter)
    }
    XCTAssertFalse(try stream.isDone)
    gate.open()
    try await stream.finished()
    XCTAssertEqual(try buffer.download(), ramp(8, from: 5))
  }

  func test_events_orderStreamsAndMeasureTime() throws {
    let kernels = try Kernels()
    let context = kernels.context
    let (first, second, gate) = (try context.stream(), try context.stream(), try Gate(kernels))
    let (start, end) = (try context.event(timing: true), try context.event(timing: true))
    try first.record(start)
    try first.withScope(gate.stallCurrentStream)
    try second.wait(for: first)
    try second.record(end)
    XCTAssertFalse(try end.isDone)
    gate.open()
    XCTAssertGreaterThan(try start.elapsedMs(to: end), 0)
  }
}
