// One call of an encoder. Its items go to Rust in slices, and answers are read whenever Rust has enough to do, so that
// neither side holds more than a few packs. Rust cancels what is left of a call when its last reference goes.

/// Texts of UTF-8, end to end.
struct TextSlice {
  private(set) var bytes: [UInt8] = []
  private(set) var lengths: [Int32] = []

  var isFull: Bool { bytes.count >= 64 << 10 || lengths.count >= 1024 }

  mutating func append(_ text: String) throws {
    try BorrowedBytes.check(count: text.utf8.count)
    bytes.append(contentsOf: text.utf8)
    lengths.append(Int32(text.utf8.count))
  }
}

protocol EncoderItem {
  func add(to slice: inout TextSlice) throws
}

extension String: EncoderItem {
  func add(to slice: inout TextSlice) throws { try slice.append(self) }
}

struct TextPair: EncoderItem {
  private let texts: (String, String)

  init(_ texts: (String, String)) { self.texts = texts }

  func add(to slice: inout TextSlice) throws {
    try slice.append(texts.0)
    try slice.append(texts.1)
  }
}

/// Makes the result of one call from its answers.
protocol AnswerReader {
  associatedtype Answers

  /// It is called each time that the call has caught up.
  mutating func readSoFar(from call: EncoderCall) throws

  /// It is called once the call has finished, with the count of rows that this left to read.
  mutating func readRest(from call: EncoderCall, rows: Int) throws -> Answers
}

/// One row for each text.
struct RowReader: AnswerReader {
  let columns: Int
  var all: [[Float]] = []

  mutating func readSoFar(from call: EncoderCall) throws { all += try call.readRows(call.take(), columns: columns) }

  mutating func readRest(from call: EncoderCall, rows: Int) throws -> [[Float]] {
    all += try call.readRows(rows, columns: columns)
    return all
  }
}

/// One row for each token of each text.
struct TokenRowReader: AnswerReader {
  let columns: Int
  var all: [[[Float]]] = []

  mutating func readSoFar(from call: EncoderCall) throws {
    _ = try call.take()
    try readTaken(from: call)
  }

  mutating func readRest(from call: EncoderCall, rows: Int) throws -> [[[Float]]] {
    try readTaken(from: call)
    return all
  }

  private mutating func readTaken(from call: EncoderCall) throws {
    for tokens in call.rowCounts() {
      all.append(try call.readRows(tokens, columns: columns))
    }
  }
}

/// The scores stay in Rust, which sorts them at the end.
struct RankingReader: AnswerReader {
  let topK: Int?

  func readSoFar(from call: EncoderCall) {}

  func readRest(from call: EncoderCall, rows: Int) throws -> [Ranked] { try call.rank(topK: topK) }
}

extension EncoderCall {
  func serve<Reader: AnswerReader>(
    _ items: some Sequence<some EncoderItem>, _ reader: Reader
  ) throws -> Reader.Answers {
    var (items, reader) = (items.makeIterator(), reader)
    while try pushUntilBacklogged(&items) {
      try catchUp()
      try reader.readSoFar(from: self)
    }
    return try reader.readRest(from: self, rows: finish())
  }

  func serve<Reader: AnswerReader>(
    _ items: some Sequence<some EncoderItem>, _ reader: Reader
  ) async throws -> Reader.Answers {
    var (items, reader) = (items.makeIterator(), reader)
    while try pushUntilBacklogged(&items) {
      try await catchUpAsync()
      try reader.readSoFar(from: self)
    }
    return try reader.readRest(from: self, rows: await finishAsync())
  }

  func readRow(columns: Int) throws -> [Float] { try Array(count: columns, filledBy: read) }

  fileprivate func readRows(_ rows: Int, columns: Int) throws -> [[Float]] {
    try (0..<rows).map { _ in try readRow(columns: columns) }
  }

  /// Gives false once the items have run out.
  private func pushUntilBacklogged(_ items: inout some IteratorProtocol<some EncoderItem>) throws -> Bool {
    var slice = TextSlice()
    while let item = items.next() {
      try item.add(to: &slice)
      guard slice.isFull else { continue }
      if try push(slice) { return true }
      slice = TextSlice()
    }
    _ = try push(slice)
    return false
  }

  private func push(_ slice: TextSlice) throws -> Bool {
    try slice.bytes.withUnsafeBytes { texts in
      try slice.lengths.withUnsafeBytes { try push(texts: texts, lengths: $0) }
    }
  }
}
