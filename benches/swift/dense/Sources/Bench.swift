// Prints one line of JSON for each figure.

import Cushare
import Foundation

func now() -> UInt64 { DispatchTime.now().uptimeNanoseconds }

/// A time on the simulator says nothing of a GPU, so each figure taken there is marked.
let isSimulated = ProcessInfo.processInfo.environment["CUSHARE_DRIVER"] == "sim"

/// Prints a JSON object that has these fields.
func printLine(_ fields: String) {
  let mark = isSimulated ? #","simulated":true"# : ""
  FileHandle.standardOutput.write(Data("{\(fields)\(mark)}\n".utf8))
}

func report(_ workload: String, _ fields: String) {
  printLine(#""workload":"\#(workload)","subject":"cushare-swift",\#(fields)"#)
}

/// The median and the 99th percentile of times in nanoseconds, as fields of a JSON object.
func percentiles(of latencies: [UInt64]) -> String {
  let sorted = latencies.sorted()
  let microseconds = { (percent: Int) in Double(sorted[sorted.count * percent / 100] / 100) / 10 }
  return #""p50_us":\#(microseconds(50)),"p99_us":\#(microseconds(99))"#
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
