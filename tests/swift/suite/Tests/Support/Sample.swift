import XCTest

/// One line of a model's `.txt` file: a request, and what the original model gives for it.
struct Sample {
  let ids: [Int32]
  let vector: [Float]

  static func all(in path: String) throws -> [Sample] {
    let lines = try String(contentsOfFile: path, encoding: .utf8).split(separator: "\n")
    XCTAssertGreaterThan(lines.count, 1)
    return try lines.map { line in
      let fields = line.split(separator: "|")
      return try Sample(ids: numbers(in: fields[0]), vector: numbers(in: fields[1]))
    }
  }

  private static func numbers<Number: LosslessStringConvertible>(in field: Substring) throws -> [Number] {
    try field.split(separator: " ").map { try XCTUnwrap(Number(String($0))) }
  }

  func check(_ result: [Float], tolerance: Float, file: StaticString = #filePath, line: UInt = #line) {
    XCTAssertEqual(result.count, vector.count, file: file, line: line)
    let isClose = zip(result, vector).allSatisfy { abs($0 - $1) <= tolerance }
    XCTAssertTrue(isClose, "\(ids) gave \(result), not \(vector)", file: file, line: line)
  }
}
