/// An array in host memory with its type and shape: one of the several inputs or outputs of a request.
public struct HostArray: Sendable {
  public let layout: Layout
  private var storage: any Storage

  /// Wraps `values` without copying them. The shape is flat unless given, and must cover them exactly.
  public init<Element: CudaElement>(_ values: [Element], shape: [Int]? = nil) throws {
    layout = Layout(Element.self, shape ?? [values.count])
    storage = values
    guard try layout.elementCount() == values.count else {
      throw CudaError(.invalidArgument, "the shape \(layout.shape) does not cover \(values.count) elements exactly")
    }
    // Checking the size now means that a call never fails after it has written some of its outputs.
    try withBytes { _ in }
  }

  /// `storage` holds the array's bytes, whatever its own type.
  init(storage: [some CudaElement], layout: Layout) {
    self.layout = layout
    self.storage = storage
  }

  /// Its elements, in row-major order. The type must be the layout's.
  public func values<Element: CudaElement>(as type: Element.Type = Element.self) throws -> [Element] {
    try layout.require(type, of: "the array")
    if Swift.type(of: storage) == [Element].self, let values = storage as? [Element] { return values }
    return try withBytes { bytes in
      try Array(count: type.count(in: bytes.count)) { $0.copyMemory(from: bytes) }
    }
  }

  /// This throws if a struct that conforms to `CudaElement` is not the size of the type that it names.
  func withBytes<Value>(_ body: (UnsafeRawBufferPointer) throws -> Value) throws -> Value {
    try storage.withBytes { bytes in
      guard try bytes.count == layout.byteCount() else {
        throw CudaError(.invalidArgument, "an element of \(layout.element) must take \(layout.element.size) bytes")
      }
      return try body(bytes)
    }
  }

  mutating func overwrite(with fill: (UnsafeMutableRawBufferPointer) throws -> Void) throws {
    try storage.withUnsafeMutableBytes(fill)
  }
}

private protocol Storage: Sendable {
  func withBytes<Value>(_ body: (UnsafeRawBufferPointer) throws -> Value) throws -> Value
  mutating func withUnsafeMutableBytes<Value>(_ body: (UnsafeMutableRawBufferPointer) throws -> Value) rethrows -> Value
}

extension Array: Storage where Element: CudaElement {}
