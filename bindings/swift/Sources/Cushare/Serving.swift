// Requests by position or by name. Each call blocks in synchronous code, and suspends in asynchronous code.
//
// Rust copies a request's host arrays, and holds its results until they are read. So no array of the caller's is in
// flight, and one is written only after its request has succeeded.

extension Pipeline {
  /// Runs one request, and gives its outputs. With `keepOnDevice` they are buffers on the GPU.
  public func run(_ request: PipelineRequest, keepOnDevice: Bool = false) throws -> PipelineResult {
    try runMany([request], keepOnDevice: keepOnDevice)[0]
  }

  /// Runs one request without blocking a thread, and gives its outputs.
  public func run(_ request: PipelineRequest, keepOnDevice: Bool = false) async throws -> PipelineResult {
    try await runMany([request], keepOnDevice: keepOnDevice)[0]
  }

  /// Runs one request that has a single output, and gives that output's elements.
  public func run<Output: CudaElement>(_ request: PipelineRequest, returning type: Output.Type) throws -> [Output] {
    let job = try job([request])
    return try job.singleOutput(job.run()[0], as: type)
  }

  /// Runs one request that has a single output without blocking a thread, and gives that output's elements.
  public func run<Output: CudaElement>(
    _ request: PipelineRequest, returning type: Output.Type
  ) async throws -> [Output] {
    let job = try job([request])
    return try await job.singleOutput(job.runAsync()[0], as: type)
  }

  /// Runs one request, and leaves its single output in `output`, which is untouched if this throws.
  public func run<Output: CudaElement>(_ request: PipelineRequest, into output: inout [Output]) throws {
    let job = try job([request], expecting: [Layout(Output.self, [output.count])])
    _ = try job.run()
    try job.readSingleOutput(into: &output)
  }

  /// Runs one request without blocking a thread, and leaves its single output in `output`, unless this throws.
  public func run<Output: CudaElement>(_ request: PipelineRequest, into output: inout [Output]) async throws {
    let job = try job([request], expecting: [Layout(Output.self, [output.count])])
    _ = try await job.runAsync()
    try job.readSingleOutput(into: &output)
  }

  /// Runs one request, and leaves its outputs in `outputs`, which are all untouched if this throws.
  public func run(_ request: PipelineRequest, into outputs: inout [HostArray]) throws {
    let job = try job([request], expecting: outputs.map(\.layout))
    _ = try job.run()
    try job.readOutputs(into: &outputs)
  }

  /// Runs one request without blocking a thread, and leaves its outputs in `outputs`, unless this throws.
  public func run(_ request: PipelineRequest, into outputs: inout [HostArray]) async throws {
    let job = try job([request], expecting: outputs.map(\.layout))
    _ = try await job.runAsync()
    try job.readOutputs(into: &outputs)
  }

  /// Runs many requests, and gives their results in order. Other callers are served meanwhile.
  public func runMany(_ requests: [PipelineRequest], keepOnDevice: Bool = false) throws -> [PipelineResult] {
    let job = try job(requests, keepOnDevice: keepOnDevice)
    return try results(of: job, layouts: job.run(), onDevice: keepOnDevice)
  }

  /// Runs many requests without blocking a thread, and gives their results in order.
  public func runMany(_ requests: [PipelineRequest], keepOnDevice: Bool = false) async throws -> [PipelineResult] {
    let job = try job(requests, keepOnDevice: keepOnDevice)
    return try await results(of: job, layouts: job.runAsync(), onDevice: keepOnDevice)
  }

  private func results(of job: Job, layouts: [[Layout]], onDevice: Bool) throws -> [PipelineResult] {
    let names = outputNames.get(from: self)
    return try layouts.enumerated().map { request, own in
      let arrays: [PipelineArray]
      if onDevice {
        arrays = try own.indices.map { .device(try job.deviceOutput(request: request, output: $0)) }
      } else {
        arrays = try job.hostArrays(own, request: request).map(PipelineArray.host)
      }
      return PipelineResult(arrays: arrays, names: names)
    }
  }
}
