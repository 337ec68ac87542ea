// Prints one line of JSON for each figure.

import Cushare
import Foundation

func now() -> UInt64 { DispatchTime.now().uptimeNanoseconds }

/// A time on the simulator says nothing of a GPU, so each figure taken there is marked.
let isSimulated = ProcessInfo.processInfo.environment["CUSHARE_DRIVER"] == "sim"

func report(_ workload: String, _ fields: String) {
  let mark = isSimulated ? #","simulated":true"# : ""
  let line = #"{"workload":"\#(workload)","subject":"cushare-swift",\#(fields)\#(mark)}"#
  FileHandle.standardOutput.write(Data((line + "\n").utf8))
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
      if let path = options.onnx {
        try await Onnx(path: path, options).measure()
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
