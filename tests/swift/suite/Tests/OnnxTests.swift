import Cushare
import XCTest

final class OnnxTests: CushareTest {
  private let tinyModel = testFile("tests/models/tiny-v1.onnx")

  /// A GPU machine may lack the library. On the simulator it is required, so that CI cannot skip these tests.
  override func setUpWithError() throws {
    let finding = diagnoseOnnxruntime()
    try XCTSkipIf(finding.remedy != nil && !Driver.isSimulated, "it needs ONNX Runtime: \(finding.detail)")
  }

  func test_onnxFile_givesTheOriginalModelsVectorsFromSharedPacks() async throws {
    let samples = try Sample.all(in: testFile("tests/models/tiny-v1.txt"))
    let pipeline = try Pipeline(context: .primary(), onnx: tinyModel)
    XCTAssertEqual(pipeline.inputs.first, ArraySpec("input_ids", Int32.self, ["tokens"], values: 0..<100))
    XCTAssertEqual(pipeline.outputs, [ArraySpec("embedding", Float.self, [64])])

    let results = try await pipeline.runMany(samples.map { [$0.ids] })
    for (sample, result) in zip(samples, results) {
      sample.check(try result["embedding"].values(), tolerance: 0.01)
    }
    XCTAssertLessThan(try pipeline.metrics().packs, samples.count)

    let tasks = (0..<4).map { _ in
      Task {
        for sample in samples + samples + samples {
          sample.check(try await pipeline.run([sample.ids], returning: Float.self), tolerance: 0.01)
        }
      }
    }
    let badCaller = threadTask {
      assertFails(.invalidArgument, saying: "`input_ids`") { try pipeline.run([[Int32(1), 100]]) }
      assertFails(.invalidArgument, saying: "`input_ids`") { try pipeline.run([[Int32]()]) }
      assertFails(.tooLarge, saying: "`input_ids`") { try pipeline.run([ramp(65)]) }
    }
    for caller in tasks + [badCaller] {
      try await caller.value
    }
    XCTAssertEqual(try pipeline.metrics().requests, 13 * samples.count)
    // The simulator runs the model on the CPU, where there is nothing to capture.
    XCTAssertEqual(try pipeline.stats().graphHits > 0, !Driver.isSimulated)
  }

  func test_badOnnxFile_isNamedWithTheCause() throws {
    let context = try Context.primary()
    let whole = try Data(contentsOf: URL(filePath: tinyModel))
    let pointer = Data("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n".utf8)
    let file = URL.temporaryDirectory.appending(path: "a model \(UUID()).onnx")
    for (bytes, cause) in [(whole.prefix(whole.count / 2), "damaged"), (Data(), "empty"), (pointer, "Git LFS")] {
      try bytes.write(to: file)
      assertFails(.invalidArgument, saying: file.path) { try Pipeline(context: context, onnx: file) }
      assertFails(.invalidArgument, saying: cause) { try Pipeline(context: context, onnx: file.path) }
    }
    try FileManager.default.removeItem(at: file)
    assertFails(.notFound, saying: file.path) { try Pipeline(context: context, onnx: file) }

    let remote = try XCTUnwrap(URL(string: "models://store" + tinyModel))
    assertFails(.invalidArgument, saying: "not a file URL") { try Pipeline(context: context, onnx: remote) }
  }

  func test_options_mayLowerAFilesLimits() throws {
    let options = PipelineOptions(maxSizes: ["tokens": 8], lanes: 1)
    let pipeline = try Pipeline(context: .primary(), onnx: URL(filePath: tinyModel), options: options)
    XCTAssertEqual(try pipeline.stats().lanes, 1)
    XCTAssertEqual(try pipeline.run([ramp(8)], returning: Float.self).count, 64)
    assertFails(.tooLarge, saying: "limit is 8") { try pipeline.run([ramp(9)]) }
  }

  func test_diagnoseOnnxruntime_findsTheLibrary() {
    let finding = diagnoseOnnxruntime()
    XCTAssertEqual(finding.topic, "onnxruntime")
    XCTAssertNil(finding.remedy, finding.detail)
  }

  func test_realModels_giveSentenceTransformersVectors() throws {
    guard let folder = ProcessInfo.processInfo.environment["CUSHARE_TEST_MODELS"] else {
      throw XCTSkip("CUSHARE_TEST_MODELS is not set: the real models are too large for a GPU bundle")
    }
    let samples = try Sample.all(in: folder + "/expected.txt")
    let ordinary = try Pipeline(
      context: .primary(), onnx: folder + "/xenova-minilm.onnx", options: PipelineOptions(lanes: 1))
    for sample in samples {
      let tokens = sample.ids.count
      let result = try ordinary.run([
        "input_ids": HostArray(sample.ids.map(Int64.init), shape: [1, tokens]),
        "attention_mask": HostArray([Int64](repeating: 1, count: tokens), shape: [1, tokens]),
        "token_type_ids": HostArray([Int64](repeating: 0, count: tokens), shape: [1, tokens]),
      ])
      XCTAssertEqual(try result[0].layout, Layout(Float.self, [1, tokens, 384]))
      sample.check(normalizedMean(of: try result[0].values(), width: 384), tolerance: 1e-4)
    }
  }
}

private func normalizedMean(of states: [Float], width: Int) -> [Float] {
  var sums = [Float](repeating: 0, count: width)
  for (index, state) in states.enumerated() {
    sums[index % width] += state
  }
  let length = sums.map { $0 * $0 }.reduce(0, +).squareRoot()
  return sums.map { $0 / length }
}
