import Foundation

/// A type whose arrays move to and from the GPU as they lie in memory.
///
/// `Int` is left out, so that an array literal cannot become 64-bit unnoticed. For `bfloat16` or a complex type,
/// conform a struct of your own.
public protocol CudaElement: BitwiseCopyable, KernelArgument, Sendable {
  static var elementType: ElementType { get }
}

extension Bool: CudaElement { public static var elementType: ElementType { .bool } }
extension Int8: CudaElement { public static var elementType: ElementType { .int8 } }
extension UInt8: CudaElement { public static var elementType: ElementType { .uint8 } }
extension Int16: CudaElement { public static var elementType: ElementType { .int16 } }
extension UInt16: CudaElement { public static var elementType: ElementType { .uint16 } }
extension Int32: CudaElement { public static var elementType: ElementType { .int32 } }
extension UInt32: CudaElement { public static var elementType: ElementType { .uint32 } }
extension Int64: CudaElement { public static var elementType: ElementType { .int64 } }
extension UInt64: CudaElement { public static var elementType: ElementType { .uint64 } }
extension Float16: CudaElement { public static var elementType: ElementType { .float16 } }
extension Float: CudaElement { public static var elementType: ElementType { .float32 } }
extension Double: CudaElement { public static var elementType: ElementType { .float64 } }

extension ElementType {
  /// The bytes that one element takes.
  var size: Int {
    switch self {
    case .bool, .int8, .uint8: 1
    case .int16, .uint16, .float16, .bfloat16: 2
    case .int32, .uint32, .float32: 4
    case .int64, .uint64, .float64, .complex64: 8
    case .complex128: 16
    }
  }
}

extension Layout {
  /// The layout of an array of `type`, such as `Layout(Float.self, [rows, 128])`.
  public init(_ type: (some CudaElement).Type, _ shape: [Int]) {
    self.init(element: type.elementType, shape: shape)
  }

  /// Throws unless `type` is the element type, so that no array is read as another kind.
  func require(_ type: (some CudaElement).Type, of subject: String) throws {
    guard element == type.elementType else {
      throw CudaError(.invalidArgument, "\(subject) holds \(element), not \(type): use an array of the matching type")
    }
  }

  func elementCount() throws -> Int {
    try shape.reduce(1) { count, extent in
      guard extent >= 0 else { throw CudaError(.invalidArgument, "the shape \(shape) has a negative extent") }
      let (product, overflow) = count.multipliedReportingOverflow(by: extent)
      guard !overflow else { throw CudaError(.tooLarge, "the size of the shape \(shape) overflows") }
      return product
    }
  }

  /// The size of an array in host memory, which must be small enough for one call to move.
  func byteCount() throws -> Int {
    let count = try elementCount()
    try BorrowedBytes.check(count: count, stride: element.size)
    return count * element.size
  }
}

extension CudaElement {
  /// How many elements fill `nbytes` exactly.
  static func count(in nbytes: Int) throws -> Int {
    let stride = MemoryLayout<Self>.stride
    guard nbytes.isMultiple(of: stride) else {
      throw CudaError(.invalidArgument, "\(nbytes) bytes are not a whole number of \(self), which takes \(stride)")
    }
    return nbytes / stride
  }
}

extension RandomAccessCollection where Element: CudaElement {
  /// Lends the elements as bytes. They are copied first only if they are not contiguous.
  func withBytes<Value>(_ body: (UnsafeRawBufferPointer) throws -> Value) throws -> Value {
    try BorrowedBytes.check(count: count, stride: MemoryLayout<Element>.stride)
    return try withContiguousStorageIfAvailable { try body(UnsafeRawBufferPointer($0)) }
      ?? Array(self).withUnsafeBytes(body)
  }
}

extension Array where Element: CudaElement {
  /// An array that `fill` writes in full, with no pass to zero it first.
  init(count: Int, filledBy fill: (UnsafeMutableRawBufferPointer) throws -> Void) throws {
    try BorrowedBytes.check(count: count, stride: MemoryLayout<Element>.stride)
    let nbytes = count * MemoryLayout<Element>.stride
    try requireHostMemory(nbytes)
    try self.init(unsafeUninitializedCapacity: count) { storage, initialized in
      try fill(UnsafeMutableRawBufferPointer(start: storage.baseAddress, count: nbytes))
      initialized = count
    }
  }
}

/// Swift ends the process when an array cannot be allocated, so the room for a large one is tried first.
private func requireHostMemory(_ nbytes: Int) throws {
  guard nbytes >= 16 << 20 else { return }
  let trial = mmap(nil, nbytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
  guard trial != MAP_FAILED else {
    throw CudaError(.outOfMemory, "the host has no room for an array of \(nbytes) bytes: free memory, or move less")
  }
  munmap(trial, nbytes)
}
