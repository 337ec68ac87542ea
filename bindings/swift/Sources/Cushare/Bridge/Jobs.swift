// Arrays in and out of a job. Rust frees a job's inputs and results when its last reference goes.

extension Pipeline {
  func job(_ requests: [PipelineRequest], expecting: [Layout]? = nil, keepOnDevice: Bool = false) throws -> Job {
    var hostArrays: [HostArray] = []
    var described: [JobRequest] = []
    described.reserveCapacity(requests.count)
    for request in requests {
      var inputs: [JobInput] = []
      for (name, array) in request.inputs {
        switch array {
        case .host(let host):
          hostArrays.append(host)
          inputs.append(JobInput(name: name, layout: host.layout, buffer: nil))
        case .device(let buffer):
          inputs.append(JobInput(name: name, layout: nil, buffer: buffer))
        }
      }
      described.append(JobRequest(inputs: inputs, outputs: expecting ?? request.outputs, keepOnDevice: keepOnDevice))
    }
    return try withBytesEndToEnd(hostArrays) { try job(data: $0, requests: described) }
  }
}

/// Lends the bytes of all the arrays in one piece. They are copied only if there are several.
private func withBytesEndToEnd(_ arrays: [HostArray], _ body: (UnsafeRawBufferPointer) throws -> Job) throws -> Job {
  if arrays.count == 1 { return try arrays[0].withBytes(body) }
  let total = try arrays.reduce(0) { try $0 + $1.layout.byteCount() }
  let joined = try [UInt8](count: total) { room in
    var start = 0
    for array in arrays {
      try array.withBytes { bytes in
        UnsafeMutableRawBufferPointer(rebasing: room[start...]).copyMemory(from: bytes)
        start += bytes.count
      }
    }
  }
  return try joined.withUnsafeBytes(body)
}

extension Job {
  func hostArrays(_ layouts: [Layout], request: Int = 0) throws -> [HostArray] {
    try layouts.enumerated().map { index, layout in
      let bytes = try [UInt8](count: layout.byteCount()) { try readOutput(request: request, output: index, into: $0) }
      return HostArray(storage: bytes, layout: layout)
    }
  }

  func singleOutput<Element: CudaElement>(_ layouts: [Layout], as type: Element.Type) throws -> [Element] {
    guard layouts.count == 1 else {
      throw CudaError(.invalidArgument, "the request has \(layouts.count) outputs, not one: leave `returning` out")
    }
    try layouts[0].require(type, of: "the output")
    return try Array(count: layouts[0].elementCount()) { try readOutput(request: 0, output: 0, into: $0) }
  }

  /// For a request that said what it expects, so that Rust has checked the type.
  func readSingleOutput(into output: inout [some CudaElement]) throws {
    try output.withUnsafeMutableBytes { try readOutput(request: 0, output: 0, into: $0) }
  }

  /// The same, so Rust has checked every size, and all are written.
  func readOutputs(into outputs: inout [HostArray]) throws {
    for index in outputs.indices {
      try outputs[index].overwrite { try readOutput(request: 0, output: index, into: $0) }
    }
  }
}
