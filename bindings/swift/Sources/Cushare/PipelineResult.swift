internal import Synchronization

/// The outputs of one request, by position or by their declared names. One that does not exist is an error.
public struct PipelineResult: Sendable {
  /// Every output, in order.
  public let arrays: [PipelineArray]
  let names: [String]

  public subscript(index: Int) -> PipelineArray {
    get throws {
      guard arrays.indices.contains(index) else {
        throw CudaError(.invalidArgument, "there is no output \(index): the request has \(arrays.count)")
      }
      return arrays[index]
    }
  }

  public subscript(name: String) -> PipelineArray {
    get throws {
      guard let index = names.firstIndex(of: name) else {
        let declared = names.isEmpty ? "none" : names.map { "`\($0)`" }.joined(separator: ", ")
        throw CudaError(.invalidArgument, "there is no output `\(name)`: the pipeline declares \(declared)")
      }
      return try self[index]
    }
  }
}

/// The names of a pipeline's declared outputs, kept so that each request need not fetch them from Rust.
final class OutputNames: Sendable {
  private let known = Mutex<[String]?>(nil)

  func get(from pipeline: Pipeline) -> [String] {
    if let names = known.withLock({ $0 }) { return names }
    let names = pipeline.outputs.map(\.name)
    known.withLock { $0 = names }
    return names
  }
}
