// The dense workload through a Pipeline, from callers that each wait for a result before sending the next request.

import Cushare
import Foundation
import Synchronization

/// One caller's requests in one timed run.
private struct Caller {
  let index: Int
  /// The last result for each number of rows, indexed by it. They are made beforehand, so that no page is new.
  var results: [[Float]]
  private(set) var latencies: [UInt64] = []
  private(set) var clock: UInt64 = 0
  private let sizes: [Int]
  private var deadline = 0.0

  init(_ index: Int, of count: Int, sizes: [Int]) {
    let first = index * sizes.count / count
    self.index = index
    self.sizes = Array(sizes[first...] + sizes[..<first])
    results = Array(repeating: [], count: sizes.reduce(0, max) + 1)
    for rows in Set(sizes) { results[rows] = Array(repeating: .nan, count: rows * DenseModel.width) }
  }

  /// The size of the next request.
  var rows: Int { sizes[latencies.count % sizes.count] }

  var sizesServed: Set<Int> { Set(sizes.prefix(latencies.count)) }

  /// Each caller starts at a row of its own, so that a result which went to the wrong one shows.
  func span(rows: Int) -> Range<Int> { index * DenseModel.width..<(index + rows) * DenseModel.width }

  mutating func start(seconds: Double) {
    clock = now()
    deadline = Double(clock) + seconds * 1e9
  }

  /// Notes that a result has come, and says whether there is time for another.
  mutating func goesOn() -> Bool {
    let begin = exchange(&clock, with: now())
    latencies.append(clock - begin)
    return Double(clock) < deadline
  }
}

struct Dense {
  private let options: Options
  private let sizes: [Int]
  private let input, expected: [Float]
  private let model = DenseModel()

  init(_ options: Options) throws {
    self.options = options
    sizes = try DenseModel.sizes(path: options.workload + "/rows.txt").filter { $0 <= options.maxRows }
    guard let largest = sizes.max() else { throw BenchError(description: "no request is as small as --max-rows") }
    input = DenseModel.request(rows: largest + options.threads.reduce(0, max))
    expected = model.reference(input)
  }

  func measure() async throws {
    for count in options.threads {
      let pipeline = try model.pipeline(.primary(), ptx: options.workload + "/dense.ptx", lanes: count)
      defer { pipeline.close() }
      for rows in Set(sizes) {
        let layout = Layout(Float.self, [rows, DenseModel.width])
        try pipeline.warmUp(Signature(inputs: [layout], outputs: [layout]))
      }
      try await measure("dense", callers: count) { try onThreads(count, pipeline, seconds: $0) }
      try await measure("dense-async", callers: count) { try await inTasks(count, pipeline, seconds: $0) }
    }
  }

  private func measure(
    _ workload: String, callers count: Int, race: (_ seconds: Double) async throws -> [Caller]
  ) async throws {
    guard options.only.contains(workload) else { return }
    var rates: [Int] = []
    var latencies: [UInt64] = []
    // Round 0 is a short one that only warms up.
    for round in 0...options.repeats {
      let callers = try await race(round == 0 ? options.seconds / 5 : options.seconds)
      try callers.forEach(check)
      guard round > 0 else { continue }
      let served = callers.flatMap(\.latencies)
      let start = callers.map { $0.clock - $0.latencies.reduce(0, +) }.reduce(.max, min)
      rates.append(Int(Double(served.count) * 1e9 / Double(callers.map(\.clock).reduce(0, max) - start)))
      latencies += served
    }
    let (p50, p99) = percentiles(of: latencies)
    try report(workload, ["threads": count, "rps": rates, "p50_us": p50, "p99_us": p99])
  }

  private func onThreads(_ count: Int, _ pipeline: Pipeline, seconds: Double) throws -> [Caller] {
    let (ready, done) = (DispatchGroup(), DispatchGroup())
    let outcomes = Mutex<[Result<Caller, any Error>]>([])
    for _ in 0..<count {
      ready.enter()
      done.enter()
    }
    for index in 0..<count {
      Thread.detachNewThread {
        let outcome = Result {
          var caller = Caller(index, of: count, sizes: sizes)
          ready.leave()
          ready.wait()
          caller.start(seconds: seconds)
          repeat {
            let rows = caller.rows
            try pipeline.run(
              input[caller.span(rows: rows)], shape: [rows, DenseModel.width], into: &caller.results[rows])
          } while caller.goesOn()
          return caller
        }
        outcomes.withLock { $0.append(outcome) }
        done.leave()
      }
    }
    done.wait()
    return try outcomes.withLock { $0 }.map { try $0.get() }
  }

  private func inTasks(_ count: Int, _ pipeline: Pipeline, seconds: Double) async throws -> [Caller] {
    let callers = (0..<count).map { Caller($0, of: count, sizes: sizes) }
    return try await withThrowingTaskGroup(of: Caller.self) { group in
      for caller in callers {
        group.addTask {
          var caller = caller
          caller.start(seconds: seconds)
          repeat {
            let rows = caller.rows
            caller.results[rows] = try await pipeline.run(
              input[caller.span(rows: rows)], shape: [rows, DenseModel.width])
          } while caller.goesOn()
          return caller
        }
      }
      return try await group.reduce(into: []) { $0.append($1) }
    }
  }

  private func check(_ caller: Caller) throws {
    for rows in caller.sizesServed where !DenseModel.agrees(caller.results[rows], expected[caller.span(rows: rows)]) {
      throw BenchError(description: "caller \(caller.index) got a wrong result for \(rows) rows")
    }
  }
}
