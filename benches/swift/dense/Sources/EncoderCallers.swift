// An encoder, served to tasks that each embed one text a call, going round a file of texts.

import Cushare
import Foundation

private struct Served {
  /// The nanoseconds that each call took.
  var latencies: [UInt64] = []
  /// A caller's first few vectors, and its last, to be checked once the clock has stopped.
  var samples: [(text: String, vector: [Float])] = []
}

private func cosine(_ left: [Float], _ right: [Float]) -> Double {
  func dot(_ a: [Float], _ b: [Float]) -> Double { zip(a, b).reduce(0) { $0 + Double($1.0) * Double($1.1) } }
  return dot(left, right) / (dot(left, left) * dot(right, right)).squareRoot()
}

private func cpuNanoseconds() -> Double {
  var time = timespec()
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time)
  return Double(time.tv_sec) * 1e9 + Double(time.tv_nsec)
}

struct EncoderCallers {
  private static let leastCosine = 0.9999
  private static let checkedFirst = 4

  private let encoder: TextEncoder
  private let texts: [String]

  init(model: String, textsPath: String) throws {
    let lines = try Data(contentsOf: URL(filePath: textsPath)).split(separator: UInt8(ascii: "\n"))
    guard !lines.isEmpty else { throw BenchError(description: "\(textsPath) has no texts") }
    texts = lines.map { String(decoding: $0, as: UTF8.self) }
    encoder = try TextEncoder(model)
  }

  func measure(callers: Int, seconds: Double) async throws {
    // This round only warms up.
    _ = try await callFromTasks(callers, seconds: min(seconds, 1))

    let (cpuBefore, start) = (cpuNanoseconds(), now())
    let served = try await callFromTasks(callers, seconds: seconds)
    let nanoseconds = Double(now() - start)
    let cores = ((cpuNanoseconds() - cpuBefore) / nanoseconds * 10).rounded() / 10

    try checkAgainstList(served.flatMap(\.samples))
    let latencies = served.flatMap(\.latencies)
    let rate = Int((Double(latencies.count) * 1e9 / nanoseconds).rounded())
    let (p50, p99) = percentiles(of: latencies)
    try printLine([
      "language": "swift", "callers": callers, "per_second": rate, "p50_us": p50, "p99_us": p99, "cores": cores,
    ])
  }

  private func callFromTasks(_ callers: Int, seconds: Double) async throws -> [Served] {
    let deadline = Double(now()) + seconds * 1e9
    return try await withThrowingTaskGroup(of: Served.self) { group in
      for caller in 0..<callers {
        group.addTask { try await call(from: caller * texts.count / callers, until: deadline) }
      }
      return try await group.reduce(into: []) { $0.append($1) }
    }
  }

  private func call(from first: Int, until deadline: Double) async throws -> Served {
    var served = Served()
    var isLast = false
    while !isLast {
      let text = texts[(first + served.latencies.count) % texts.count]
      let start = now()
      let vector = try await encoder.embed(text)
      let end = now()
      served.latencies.append(end - start)
      isLast = Double(end) >= deadline
      if isLast || served.samples.count < Self.checkedFirst { served.samples.append((text, vector)) }
    }
    return served
  }

  private func checkAgainstList(_ samples: [(text: String, vector: [Float])]) throws {
    for (sample, expected) in zip(samples, try encoder.embed(samples.map(\.text))) {
      let found = cosine(sample.vector, expected)
      guard found >= Self.leastCosine else {
        throw BenchError(description: "`\(sample.text)` has a cosine of \(found) with its vector in a list")
      }
    }
  }
}
