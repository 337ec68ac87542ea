import Cushare
import XCTest

/// Some inputs, and what a model's own library gives for them. tests/models/make_folders.py describes the file.
struct Expected<Output: Decodable & Sendable>: Sendable {
  private struct Contents: Decodable {
    let texts, labels: [String]?
    let pairs: [[String]]?
    let inputIds: [[Int]]
    let outputs: [Output]
    let scores: [[Float]]?
  }

  let texts, labels: [String]
  let pairs: [(String, String)]
  let ids: [[Int]]
  let outputs: [Output]
  let scores: [[Float]]
  /// The folder that holds the file.
  let folder: URL

  init(file: URL) throws {
    let decoder = JSONDecoder()
    decoder.keyDecodingStrategy = .convertFromSnakeCase
    let contents = try decoder.decode(Contents.self, from: Data(contentsOf: file))
    (texts, labels) = (contents.texts ?? [], contents.labels ?? [])
    pairs = contents.pairs?.map { ($0[0], $0[1]) } ?? []
    (ids, outputs, scores) = (contents.inputIds, contents.outputs, contents.scores ?? [])
    folder = file.deletingLastPathComponent()
  }

  /// One of the tiny models. Its last text is past its limit. A GPU bundle holds those that ci/common.sh lists.
  init(_ trap: String) throws {
    guard let folders = ProcessInfo.processInfo.environment["CUSHARE_TEST_FOLDERS"] else {
      throw XCTSkip("CUSHARE_TEST_FOLDERS does not name the tiny models from ci/make-test-models")
    }
    try self.init(file: URL(filePath: "\(folders)/\(trap)/expected.json"))
  }

  init(realModel name: String) throws {
    guard let models = ProcessInfo.processInfo.environment["CUSHARE_TEST_MODELS"] else {
      throw XCTSkip("CUSHARE_TEST_MODELS is not set: the real models are too large for a GPU bundle")
    }
    try self.init(file: URL(filePath: "\(models)/real/\(name).json"))
  }

  func open(_ options: EncoderOptions = EncoderOptions(truncate: true)) throws -> TextEncoder {
    try TextEncoder(folder: folder, options: options)
  }
}

/// For a model that gives one row for each input.
typealias ExpectedRows = Expected<[Float]>

func length(_ values: some Sequence<Float>) -> Float { values.reduce(0) { $0 + $1 * $1 }.squareRoot() }

/// The distance between two rows, as a share of the second's length, or of 1 if that is greater.
func distance(_ actual: [Float], _ expected: [Float]) -> Float {
  length(zip(actual, expected).map(-)) / max(length(expected), 1)
}

func assertRows(_ actual: [[Float]], _ expected: [[Float]], file: StaticString = #filePath, line: UInt = #line) {
  // A GPU computes in half precision.
  let tolerance: Float = Driver.isSimulated ? 1e-4 : 2e-2
  XCTAssertEqual(actual.map(\.count), expected.map(\.count), file: file, line: line)
  if let wrong = zip(actual, expected).first(where: { !(distance($0, $1) <= tolerance) }) {
    XCTFail("\(wrong.0) is not \(wrong.1)", file: file, line: line)
  }
}
