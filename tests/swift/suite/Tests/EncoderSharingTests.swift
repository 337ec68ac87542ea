import Cushare
import XCTest

/// A call with these is backlogged by its first slice.
private let smallPacks = EncoderOptions(lanes: 1, maxPackedRows: 64)

/// Far more than can be served while a test looks on.
private let endless = repeatElement("tea", count: 1_000_000)

/// The places of a tiny model's texts, for a list of several slices. Most are that of the shortest.
private func places(_ count: Int) -> [Int] { (0..<count).map { $0 % 50 < 4 ? $0 % 50 : 2 } }

/// An encoder among threads, tasks and other contexts.
final class EncoderSharingTests: CushareTest {
  private func tinyModel() throws -> ExpectedRows { try ExpectedRows("mean_pooling") }

  func test_sharedEncoder_givesEachCallerWhatItWouldGetAlone() async throws {
    let encoder = try tinyModel().open()
    let words = ["night", "ferry", "north", "pier", "island", "dawn", "baker", "bread"]
    let own = (0..<72).map { caller in
      (0..<3).map { "\(words[caller % 8]) \(words[caller / 9])" + String(repeating: " tea", count: $0) }
    }
    let alone = try own.map { list in try list.map { try encoder.embed($0) } }
    let before = try encoder.metrics().requests

    let start = Barrier(8)
    let threads = own.prefix(8).map { list in
      threadTask {
        try start.wait()
        return try list.map { try encoder.embed($0) } + encoder.embed(list)
      }
    }
    let tasks = own.dropFirst(8).map { list in
      Task {
        var vectors: [[Float]] = []
        for text in list {
          vectors.append(try await encoder.embed(text))
        }
        return try await vectors + encoder.embed(list)
      }
    }
    for (caller, expected) in zip(threads + tasks, alone) {
      assertRows(try await caller.value, expected + expected)
    }
    XCTAssertEqual(try encoder.metrics().requests - before, own.count * 6)
  }

  func test_encoderRestores_aForeignContextAfterEachStep() throws {
    let model = try tinyModel()
    try Driver.withForeignContext { foreign in
      try Driver.inside(foreign) {
        let encoder = try model.open(EncoderOptions())
        XCTAssertEqual(try Driver.current(), foreign)
        assertRows([try encoder.embed(model.texts[0])], [model.outputs[0]])
        XCTAssertEqual(try Driver.current(), foreign)
        assertFails(.tooLarge) { try encoder.embed(model.texts) }
        XCTAssertEqual(try Driver.current(), foreign)
        encoder.close()
        XCTAssertEqual(try Driver.current(), foreign)
      }
    }
  }

  func test_encoderDropped_underNoContextAndUnderAForeignOne() throws {
    let model = try tinyModel()
    try Driver.withForeignContext { foreign in
      for under in [0, foreign] {
        let holder = Locked<TextEncoder?>(nil)
        try onThread {
          let encoder = try TextEncoder(folder: model.folder, context: .create())
          assertRows(try encoder.embed(model.texts.prefix(4)), Array(model.outputs.prefix(4)))
          holder.update { $0 = encoder }
        }
        XCTAssertEqual(stats().pipelines, 1)
        try onThread {
          if under != 0 { try Driver.push(under) }
          holder.update { $0 = nil }
          try drain()
          XCTAssertEqual(try Driver.current(), under)
        }
        XCTAssertEqual(liveObjects(), [:])
      }
    }
  }

  func test_encoderAtExit_isQuietWhileThreadsAndTasksWait() throws {
    let model = try tinyModel()
    guard isChild else {
      let child = try runChild()
      XCTAssertTrue(child.succeeded && child.output.contains("leaving"), child.output)
      return XCTAssertEqual(child.errors, "")
    }
    let (encoder, busy) = (try model.open(smallPacks), Barrier(3))
    Thread.detachNewThread {
      for round in 0... {
        _ = try? encoder.embed("tea")
        if round == 1 { try? busy.wait() }
      }
    }
    Task {
      _ = try await encoder.embed("tea")
      async let pending = encoder.embed(endless)
      try await threadTask { try busy.wait() }.value
      _ = try await pending
    }
    try busy.wait()
    print("leaving")
    exit(0)
  }

  func test_longList_isReadAsItIsServed() throws {
    let model = try tinyModel()
    let (encoder, places) = (try model.open(smallPacks), places(3000))
    var servedBeforeTheLast = 0
    let lazily = places.indices.lazy.map { index in
      if index == places.count - 1 { servedBeforeTheLast = (try? encoder.metrics().requests) ?? 0 }
      return model.texts[places[index]]
    }
    assertRows(try encoder.embed(lazily), places.map { model.outputs[$0] })
    XCTAssertGreaterThanOrEqual(servedBeforeTheLast, 1500)
  }

  func test_errorInALaterSlice_namesItsPlaceInTheWholeList() throws {
    let model = try tinyModel()
    let encoder = try model.open(smallPacks)
    assertFails(.tooLarge, saying: "text 1100 ") { try encoder.embed(endless.prefix(1100) + [model.texts[4]]) }
    assertRows([try encoder.embed(model.texts[0])], [model.outputs[0]])
  }

  func test_cancelling_endsACallAndLeavesTheEncoderUsable() async throws {
    let model = try tinyModel()
    let encoder = try model.open(smallPacks)
    let call = Task { try await encoder.embed(endless) }
    try await until { try encoder.metrics().requests > 0 }
    call.cancel()
    await assertCancelled(call)
    assertRows([try await encoder.embed(model.texts[0])], [model.outputs[0]])
    try await encoder.finish()
    XCTAssertLessThan(try encoder.metrics().requests, endless.count)
  }

  func test_closing_failsACallThatWaits() async throws {
    let encoder = try tinyModel().open(smallPacks)
    let call = Task { try await encoder.embed(endless) }
    try await until { try encoder.metrics().requests > 0 }
    encoder.close()
    let result = await call.result
    assertFails(.closed) { try result.get() }
  }

  func test_finishing_servesACallThatHasBegun() async throws {
    let model = try tinyModel()
    let (encoder, places) = (try model.open(smallPacks), places(2100))
    let call = Task { try await encoder.embed(places.map { model.texts[$0] }) }
    try await until { try encoder.metrics().requests > 0 }
    try await encoder.finish()
    assertFails(.closed) { try encoder.embed("tea") }
    assertRows(try await call.value, places.map { model.outputs[$0] })
  }
}
