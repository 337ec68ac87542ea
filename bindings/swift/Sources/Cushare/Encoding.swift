// Texts in, and answers out. Each call blocks in synchronous code, and suspends in asynchronous code. Cancelling a task
// takes its texts out of the queue.

import Foundation

extension TextEncoder {
  /// Loads a model from the folder at a file URL.
  public convenience init(folder: URL, context: Context? = nil, options: EncoderOptions = EncoderOptions()) throws {
    guard folder.isFileURL else {
      throw CudaError(.invalidArgument, "`\(folder)` is not a file URL: pass the model's name, or use URL(filePath:)")
    }
    try self.init(folder.path, context: context, options: options)
  }

  /// Loads a model by its name or its folder's path on a thread of its own, since a download can take minutes.
  /// Cancelling the task does not stop it.
  public static func load(
    _ model: String, context: Context? = nil, options: EncoderOptions = EncoderOptions()
  ) async throws -> TextEncoder {
    try await withCheckedThrowingContinuation { continuation in
      Thread.detachNewThread {
        continuation.resume(with: Result { try TextEncoder(model, context: context, options: options) })
      }
    }
  }

  /// A text's vector.
  public func embed(_ text: String, options: CallOptions = CallOptions()) throws -> [Float] {
    guard options == CallOptions() else { return try embed([text], options: options)[0] }
    return try text.withBytes { bytes in try Array(count: dimensions) { try embedInto(text: bytes, out: $0) } }
  }

  /// A text's vector, without blocking a thread.
  public func embed(_ text: String, options: CallOptions = CallOptions()) async throws -> [Float] {
    guard options == CallOptions() else { return try await embed([text], options: options)[0] }
    let call = try text.withBytes(beginEmbedding)
    _ = try await call.finishAsync()
    return try call.readRow(columns: dimensions)
  }

  /// A vector for each of any number of texts, in order.
  public func embed(_ texts: some Sequence<String>, options: CallOptions = CallOptions()) throws -> [[Float]] {
    try beginCall(task: .embed, options: options).serve(texts, rowReader(options))
  }

  /// A vector for each of any number of texts, without blocking a thread.
  public func embed(_ texts: some Sequence<String>, options: CallOptions = CallOptions()) async throws -> [[Float]] {
    try await beginCall(task: .embed, options: options).serve(Array(texts), rowReader(options))
  }

  /// The documents that best answer `query`, best first: `topK` of them, or all.
  public func rerank(
    _ query: String, documents: some Sequence<String>, topK: Int? = nil, options: CallOptions = CallOptions()
  ) throws -> [Ranked] {
    let pairs = documents.lazy.map { TextPair((query, $0)) }
    return try beginCall(task: .rerank, options: options).serve(pairs, RankingReader(topK: topK))
  }

  /// The documents that best answer `query`, without blocking a thread.
  public func rerank(
    _ query: String, documents: some Sequence<String>, topK: Int? = nil, options: CallOptions = CallOptions()
  ) async throws -> [Ranked] {
    let pairs = Array(documents).lazy.map { TextPair((query, $0)) }
    return try await beginCall(task: .rerank, options: options).serve(pairs, RankingReader(topK: topK))
  }

  /// A score for each label, for each pair of texts.
  public func score(
    _ pairs: some Sequence<(String, String)>, options: CallOptions = CallOptions()
  ) throws -> [[Float]] {
    try beginCall(task: .rerank, options: options).serve(pairs.lazy.map(TextPair.init), rowReader(options))
  }

  /// A score for each label, for each pair of texts, without blocking a thread.
  public func score(
    _ pairs: some Sequence<(String, String)>, options: CallOptions = CallOptions()
  ) async throws -> [[Float]] {
    try await beginCall(task: .rerank, options: options).serve(Array(pairs).lazy.map(TextPair.init), rowReader(options))
  }

  /// A text's score for each of `labels`.
  public func classify(_ text: String, options: CallOptions = CallOptions()) throws -> [Float] {
    try classify([text], options: options)[0]
  }

  /// A text's score for each of `labels`, without blocking a thread.
  public func classify(_ text: String, options: CallOptions = CallOptions()) async throws -> [Float] {
    try await classify([text], options: options)[0]
  }

  /// A score for each label, for each text.
  public func classify(_ texts: some Sequence<String>, options: CallOptions = CallOptions()) throws -> [[Float]] {
    try beginCall(task: .classify, options: options).serve(texts, rowReader(options))
  }

  /// A score for each label, for each text, without blocking a thread.
  public func classify(_ texts: some Sequence<String>, options: CallOptions = CallOptions()) async throws -> [[Float]] {
    try await beginCall(task: .classify, options: options).serve(Array(texts), rowReader(options))
  }

  /// For each of a text's tokens, special ones included, a logit for each label.
  public func classifyTokens(_ text: String, options: CallOptions = CallOptions()) throws -> [[Float]] {
    try classifyTokens([text], options: options)[0]
  }

  /// The logits of a text's tokens, without blocking a thread.
  public func classifyTokens(_ text: String, options: CallOptions = CallOptions()) async throws -> [[Float]] {
    try await classifyTokens([text], options: options)[0]
  }

  /// The logits of each text's tokens.
  public func classifyTokens(
    _ texts: some Sequence<String>, options: CallOptions = CallOptions()
  ) throws -> [[[Float]]] {
    try beginCall(task: .classifyTokens, options: options).serve(texts, TokenRowReader(columns: dimensions))
  }

  /// The logits of each text's tokens, without blocking a thread.
  public func classifyTokens(
    _ texts: some Sequence<String>, options: CallOptions = CallOptions()
  ) async throws -> [[[Float]]] {
    let call = try beginCall(task: .classifyTokens, options: options)
    return try await call.serve(Array(texts), TokenRowReader(columns: dimensions))
  }

  /// A text's ids, with the special tokens and no prompt. They are never cut.
  public func tokenize(_ text: String) throws -> [Int] {
    try BorrowedBytes.check(count: text.utf8.count)
    return try tokenIds(text: text)
  }

  /// A text's ids, without blocking a thread.
  public func tokenize(_ text: String) async throws -> [Int] {
    try BorrowedBytes.check(count: text.utf8.count)
    return try await tokenIdsAsync(text: text)
  }

  private func rowReader(_ options: CallOptions) -> RowReader { RowReader(columns: options.dimensions ?? dimensions) }
}

extension String {
  /// Lends its UTF-8.
  fileprivate func withBytes<Value>(_ body: (UnsafeRawBufferPointer) throws -> Value) rethrows -> Value {
    var text = self
    return try text.withUTF8 { try body(UnsafeRawBufferPointer($0)) }
  }
}
