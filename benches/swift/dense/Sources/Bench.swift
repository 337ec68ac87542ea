// Prints one line of JSON for each figure.

import Cushare
import Foundation

func now() -> UInt64 { DispatchTime.now().uptimeNanoseconds }

/// A time on the simulator says nothing of a GPU, so each figure taken there is marked.
let isSimulated = ProcessInfo.processInfo.environment["CUSHARE_DRIVER"] == "sim"

/// Prints a JSON object that has these fields.
func printLine(_ fields: [String: Any]) throws {
  var marked = fields
  if isSimulated { marked["simulated"] = true }
  let line = try JSONSerialization.data(withJSONObject: marked, options: .sortedKeys) + Data("\n".utf8)
  FileHandle.standardOutput.write(line)
}

func report(_ workload: String, _ fields: [String: Any]) throws {
  var named = fields
  named["workload"] = workload
  named["subject"] = "cushare-swift"
  try printLine(named)
}

/// The median and the 99th percentile, in microseconds, of times in nanoseconds.
func percentiles(of latencies: [UInt64]) -> (p50: Double, p99: Double) {
  let sorted = latencies.sorted()
  let microseconds = { (percent: Int) in Double(sorted[sorted.count * percent / 100] / 100) / 10 }
  return (microseconds(50), microseconds(99))
}

@main
enum Bench {
  static func main() async {
    do {
      let options = try Options(CommandLine.arguments.dropFirst())
      if let model = options.encoder {
        guard let texts = options.texts else { throw BenchError(description: "--encoder needs --texts FILE") }
        let bench = try EncoderCallers(model: model, textsPath: texts)
        for callers in options.callers {
          try await bench.measure(callers: callers, seconds: options.seconds)
        }
        return
      }
      if options.only.contains(where: { $0.hasPrefix("dense") }) { try await Dense(options).measure() }
      try measureCalls(options)
    } catch {
      FileHandle.standardError.write(Data("error: \(error)\n".utf8))
      exit(1)
    }
  }
}
