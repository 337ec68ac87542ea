// The cost of one call, on one thread.

import Cushare

func measureCalls(_ options: Options) throws {
  let context = try Context.primary()
  let stream = try context.currentStream()

  /// Waits for the GPU between bursts, and off the clock, so that a full queue never holds a call up.
  func measure(_ workload: String, _ call: () throws -> Void) throws {
    guard options.only.contains(workload) else { return }
    // Freeing an earlier subject's graphs in the background would slow these calls.
    try drain()
    let burst = 500
    let times = try (0...options.repeats).map { _ in
      var (calls, spent) = (0, UInt64(0))
      repeat {
        let start = now()
        for _ in 0..<burst { try call() }
        spent += now() - start
        calls += burst
        try stream.synchronize()
      } while Double(spent) < options.seconds * 1e8
      return Int(spent) / calls
    }
    // The first round only warms up.
    try report(workload, ["ns": Array(times.dropFirst())])
  }

  let empty = try context.load(path: options.workload + "/dense.ptx").kernel("empty")
  let (input, weights, output) = try (context.alloc(nbytes: 4), context.alloc(nbytes: 4), context.alloc(nbytes: 4))
  try measure("call:launch") { try empty.launch(grid: 1, block: 128, arguments: input, weights, output, 1) }
  try measure("call:alloc") { _ = try context.alloc(nbytes: 64 << 10) }
  try measure("call:context") { try context.withScope {} }

  // A request of no rows takes a lane and gives it back, but sends nothing to the GPU. What is left is the overhead.
  let pipeline = try Pipeline(context: context, lanes: 1) { _ in }
  let request = [Float(0)][..<0]
  var result: [Float] = []
  try measure("call:run") { try pipeline.run(request, shape: [0, DenseModel.width], into: &result) }
}
