import Foundation

struct BenchError: Error, CustomStringConvertible {
  let description: String
}

struct Options {
  static let workloads = ["dense", "dense-async", "call:launch", "call:alloc", "call:context", "call:run"]

  var only = Set(workloads)
  var threads = [1, 4, 8]
  var seconds = 1.0
  var repeats = 3
  /// The folder that holds dense.ptx and rows.txt.
  var workload = "benches/ragged"
  /// Leaves larger requests out, since the simulator is slow.
  var maxRows = isSimulated ? 5 : Int.max
  /// A model to serve in place of the other workloads, and a file with one of its texts on each line.
  var encoder, texts: String?
  var callers = [1, 8, 256]

  init(_ arguments: some Sequence<String>) throws {
    var words = arguments.makeIterator()
    while let flag = words.next() {
      let value = words.next() ?? ""
      func positive<Number: LosslessStringConvertible & Comparable & Numeric>(_ text: String) throws -> Number {
        guard let number = Number(text), number > 0 else {
          throw BenchError(description: "\(flag) takes a positive number, not `\(text)`")
        }
        return number
      }
      switch flag {
      case "--threads": threads = try value.components(separatedBy: ",").map(positive)
      case "--seconds": seconds = try positive(value)
      case "--repeats": repeats = try positive(value)
      case "--max-rows": maxRows = try positive(value)
      case "--workload": workload = value
      case "--encoder" where !value.isEmpty: encoder = value
      case "--texts" where !value.isEmpty: texts = value
      case "--callers": callers = try value.components(separatedBy: ",").map(positive)
      case "--only" where value.components(separatedBy: ",").allSatisfy(Self.workloads.contains):
        only = Set(value.components(separatedBy: ","))
      default:
        throw BenchError(
          description: """
            usage: bench [--threads 1,4,8] [--seconds 1] [--repeats 3] [--max-rows N] [--workload DIR]
                         [--only \(Self.workloads.joined(separator: ","))]
                   bench --encoder FOLDER --texts FILE [--callers 1,8,256] [--seconds 1]
            """)
      }
    }
  }
}
