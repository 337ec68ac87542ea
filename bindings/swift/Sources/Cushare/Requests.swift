// Requests that state their outputs. Each `run` blocks in synchronous code, and suspends in asynchronous code.
//
// An asynchronous overload must never be added to a call that only blocks: tasks that make that call would no longer
// compile.

extension Pipeline {
  /// Runs one request whose result has the same type and shape. The shape is flat unless given.
  public func run<Element: CudaElement>(
    _ input: some RandomAccessCollection<Element>, shape: [Int]? = nil
  ) throws -> [Element] {
    try run(input, shape: shape, returning: Element.self, outputShape: shape ?? [input.count])
  }

  /// Runs one request whose result has a type and shape of its own.
  public func run<Output: CudaElement>(
    _ input: some RandomAccessCollection<some CudaElement>, shape: [Int]? = nil,
    returning type: Output.Type, outputShape: [Int]
  ) throws -> [Output] {
    let signature = Signature(input, shape, Layout(type, outputShape))
    return try Array(count: signature.outputs[0].elementCount()) { result in
      try input.withBytes { try runBytes($0, into: result, signature: signature) }
    }
  }

  /// Runs one request, and leaves its result in `output`.
  ///
  /// Unless given, the output's shape is the input's if they have as many elements, and otherwise flat.
  public func run<Output: CudaElement>(
    _ input: some RandomAccessCollection<some CudaElement>, shape: [Int]? = nil,
    into output: inout [Output], outputShape: [Int]? = nil
  ) throws {
    let outputShape = outputShape ?? (output.count == input.count ? shape : nil) ?? [output.count]
    let signature = Signature(input, shape, Layout(Output.self, outputShape))
    try output.withUnsafeMutableBytes { result in
      try input.withBytes { try runBytes($0, into: result, signature: signature) }
    }
  }

  /// Runs one request with several inputs and outputs.
  public func run(inputs: [HostArray], outputs: [Layout]) throws -> [HostArray] {
    let job = try job([PipelineRequest(inputs, outputs: outputs)])
    _ = try job.run()
    return try job.hostArrays(outputs)
  }

  /// Runs one request whose result has the same type and shape, and suspends while the lanes are full or the GPU works.
  public func run<Element: CudaElement>(
    _ input: some RandomAccessCollection<Element> & Sendable, shape: [Int]? = nil
  ) async throws -> [Element] {
    try await run(input, shape: shape, returning: Element.self, outputShape: shape ?? [input.count])
  }

  /// Runs one request whose result has a type and shape of its own, without blocking a thread.
  public func run<Output: CudaElement>(
    _ input: some RandomAccessCollection<some CudaElement> & Sendable, shape: [Int]? = nil,
    returning type: Output.Type, outputShape: [Int]
  ) async throws -> [Output] {
    let signature = Signature(input, shape, Layout(type, outputShape))
    let request = JobRequest(
      inputs: [JobInput(name: nil, layout: signature.inputs[0], buffer: nil)], outputs: signature.outputs,
      keepOnDevice: false)
    let job = try input.withBytes { try self.job(data: $0, requests: [request]) }
    _ = try await job.runAsync()
    return try job.singleOutput(signature.outputs, as: type)
  }

  /// Runs one request with several inputs and outputs, without blocking a thread.
  public func run(inputs: [HostArray], outputs: [Layout]) async throws -> [HostArray] {
    let job = try job([PipelineRequest(inputs, outputs: outputs)])
    _ = try await job.runAsync()
    return try job.hostArrays(outputs)
  }
}

extension Signature {
  fileprivate init<Input: CudaElement>(_ input: some Collection<Input>, _ shape: [Int]?, _ output: Layout) {
    self.init(inputs: [Layout(Input.self, shape ?? [input.count])], outputs: [output])
  }
}
