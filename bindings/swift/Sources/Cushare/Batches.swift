// Many typed requests in one call.

extension Pipeline {
  /// Runs many requests whose results have the same type and shape, and gives the results in order.
  ///
  /// Each request is a whole number of rows of `rowShape`. By default a row is one element.
  public func runMany<Element: CudaElement>(_ requests: [[Element]], rowShape: [Int] = []) throws -> [[Element]] {
    try runMany(requests, rowShape: rowShape, returning: Element.self, outputRowShape: rowShape)
  }

  /// Runs many requests whose results have rows of their own: one for each input row, or one a request if `pooled`.
  public func runMany<Input: CudaElement, Output: CudaElement>(
    _ requests: [[Input]], rowShape: [Int] = [], returning type: Output.Type, outputRowShape: [Int] = [],
    pooled: Bool = false
  ) throws -> [[Output]] {
    let inputRow = Layout(Input.self, rowShape)
    let outputRow = Layout(type, outputRowShape)
    let offsets = try inputRow.offsets(of: requests)
    let batch = Batch(offsets: offsets, inputRow: inputRow, outputRow: outputRow, pooled: pooled)
    let outputOffsets = pooled ? Array(0...requests.count) : offsets

    let flat = requests.flatMap { $0 }
    let total = try Layout(type, [outputOffsets[requests.count]] + outputRowShape).elementCount()
    let results = try [Output](count: total) { results in
      try flat.withBytes { try runManyBytes($0, into: results, batch: batch) }
    }
    let width = try outputRow.elementCount()
    return zip(outputOffsets, outputOffsets.dropFirst()).map { Array(results[$0 * width..<$1 * width]) }
  }

  /// Runs many requests that already lie end to end, and leaves their results in order in `results`.
  public func runMany<Input: CudaElement, Output: CudaElement>(
    _ requests: some RandomAccessCollection<Input>, into results: inout [Output], batch: Batch
  ) throws {
    try batch.inputRow.require(Input.self, of: "an input row")
    try batch.outputRow.require(Output.self, of: "an output row")
    try results.withUnsafeMutableBytes { results in
      try requests.withBytes { try runManyBytes($0, into: results, batch: batch) }
    }
  }
}

extension Layout {
  /// The row at which each request starts, then the total, where this is the layout of a row.
  fileprivate func offsets(of requests: [[some CudaElement]]) throws -> [Int] {
    let width = try elementCount()
    var offsets = [0]
    for (index, request) in requests.enumerated() {
      guard width > 0, request.count.isMultiple(of: width) else {
        throw CudaError(
          .invalidArgument, "request \(index) has \(request.count) elements, which are not whole rows of \(shape)")
      }
      offsets.append(offsets[index] + request.count / width)
    }
    return offsets
  }
}
