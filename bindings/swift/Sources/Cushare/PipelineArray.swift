/// One input or output of a request, in host memory or on the GPU.
public enum PipelineArray: Sendable {
  case host(HostArray)
  case device(Buffer)

  /// Its element type and shape.
  public var layout: Layout {
    get throws {
      switch self {
      case .host(let array):
        return array.layout
      case .device(let buffer):
        guard let layout = buffer.layout else {
          throw CudaError(.invalidArgument, "this buffer has no element type or shape: make a view with withLayout")
        }
        return layout
      }
    }
  }

  /// Its elements, in row-major order, unless it is on the GPU. The type must be the layout's.
  public func values<Element: CudaElement>(as type: Element.Type = Element.self) throws -> [Element] {
    guard case .host(let array) = self else {
      throw CudaError(.invalidArgument, "this array is on the device: take its buffer, and download that")
    }
    return try array.values(as: type)
  }

  /// Its buffer, if it is on the GPU.
  public var buffer: Buffer {
    get throws {
      guard case .device(let buffer) = self else {
        throw CudaError(.invalidArgument, "this array is on the host: pass keepOnDevice to get a buffer")
      }
      return buffer
    }
  }
}

/// What can be an input of a `PipelineRequest`: a flat array, a `HostArray`, a `Buffer` with a layout, or a result.
public protocol PipelineInput: Sendable {
  var pipelineArray: PipelineArray { get }
}

extension PipelineArray: PipelineInput { public var pipelineArray: PipelineArray { self } }
extension HostArray: PipelineInput { public var pipelineArray: PipelineArray { .host(self) } }
extension Buffer: PipelineInput { public var pipelineArray: PipelineArray { .device(self) } }

extension Array: PipelineInput where Element: CudaElement {
  public var pipelineArray: PipelineArray { .host(HostArray(storage: self, layout: Layout(Element.self, [count]))) }
}

extension ArraySlice: PipelineInput where Element: CudaElement {
  public var pipelineArray: PipelineArray { Array(self).pipelineArray }
}
