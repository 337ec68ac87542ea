/// The inputs of one request: `[ids, kinds]` by position, or `["ids": ids, "kinds": kinds]` by their declared names.
public struct PipelineRequest: Sendable {
  let inputs: [(name: String?, array: PipelineArray)]
  let outputs: [Layout]?

  /// A request by position. `outputs` says what the results must be, for a pipeline that does not declare them.
  public init(_ inputs: [any PipelineInput], outputs: [Layout]? = nil) {
    self.inputs = inputs.map { (nil, $0.pipelineArray) }
    self.outputs = outputs
  }

  /// A request by name. `outputs` says what the results must be, for a pipeline that does not declare them.
  public init(_ inputs: [String: any PipelineInput], outputs: [Layout]? = nil) {
    self.inputs = inputs.map { ($0.key, $0.value.pipelineArray) }
    self.outputs = outputs
  }
}

extension PipelineRequest: ExpressibleByArrayLiteral {
  public init(arrayLiteral inputs: any PipelineInput...) { self.init(inputs) }
}

extension PipelineRequest: ExpressibleByDictionaryLiteral {
  public init(dictionaryLiteral inputs: (String, any PipelineInput)...) {
    self.inputs = inputs.map { name, input in (name, input.pipelineArray) }
    self.outputs = nil
  }
}
