// A packed ONNX file, served to 256 tasks that each send one request at a time.

import Cushare

private struct Sample {
  private static let tolerance: Float = 0.02

  let ids: [Int32]
  /// What it gives when it runs alone.
  let vector: [Float]

  func agrees(with result: [Float]) -> Bool {
    result.count == vector.count && zip(result, vector).allSatisfy { abs($0 - $1) <= Self.tolerance }
  }
}

struct Onnx {
  private static let callers = 256

  private let options: Options
  private let pipeline: Pipeline
  private let samples: [Sample]

  init(path: String, _ options: Options) throws {
    self.options = options
    pipeline = try Pipeline(context: .primary(), onnx: path, options: PipelineOptions(lanes: 2))
    guard let maxTokens = pipeline.maxSizes["tokens"], let values = pipeline.inputs.first?.values else {
      throw BenchError(description: "\(path) is not a packed file: write one with `python -m cushare export`")
    }
    if !isSimulated { try pipeline.warmUpAll() }

    let longest = isSimulated ? 8 : maxTokens
    let highestId = Int32(min(values.highest, 29_999))
    var samples: [Sample] = []
    for length in try DenseModel.sizes(path: options.workload + "/rows.txt") {
      let ids = (0..<min(length, longest)).map { _ in Int32.random(in: 1...highestId) }
      samples.append(Sample(ids: ids, vector: try pipeline.run([ids], returning: Float.self)))
    }
    self.samples = samples
  }

  func measure() async throws {
    // This round only warms up.
    _ = try await callFromAllTasks(seconds: options.seconds / 4)

    let before = try pipeline.metrics()
    var rates: [Int] = []
    var latencies: [UInt64] = []
    for _ in 0..<options.repeats {
      let start = now()
      let served = try await callFromAllTasks(seconds: options.seconds)
      rates.append(Int(Double(served.count) * 1e9 / Double(now() - start)))
      latencies += served
    }
    let after = try pipeline.metrics()
    let meanPack = Double((after.requests - before.requests) * 10 / (after.packs - before.packs)) / 10
    let fields = #""callers":\#(Self.callers),"rps":\#(rates),\#(percentiles(of: latencies)),"mean_pack":\#(meanPack)"#
    report("onnx-packed", fields)
  }

  /// Gives the nanoseconds that each request took.
  private func callFromAllTasks(seconds: Double) async throws -> [UInt64] {
    let deadline = Double(now()) + seconds * 1e9
    return try await withThrowingTaskGroup(of: [UInt64].self) { group in
      for caller in 0..<Self.callers {
        group.addTask { try await call(from: caller * samples.count / Self.callers, until: deadline) }
      }
      return try await group.reduce(into: []) { $0 += $1 }
    }
  }

  private func call(from firstSample: Int, until deadline: Double) async throws -> [UInt64] {
    var latencies: [UInt64] = []
    repeat {
      let sample = samples[(firstSample + latencies.count) % samples.count]
      let start = now()
      let vector = try await pipeline.run([sample.ids], returning: Float.self)
      latencies.append(now() - start)
      guard sample.agrees(with: vector) else {
        throw BenchError(description: "a request of \(sample.ids.count) tokens got another result than it does alone")
      }
    } while Double(now()) < deadline
    return latencies
  }
}
