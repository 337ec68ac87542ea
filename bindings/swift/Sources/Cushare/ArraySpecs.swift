// Declared arrays, written with Swift's types and ranges.

/// One axis of a declared shape: a number is a fixed size, and a string names a size that varies.
public protocol AxisConvertible {
  var axis: Axis { get }
}

extension Axis: AxisConvertible { public var axis: Axis { self } }
extension Int: AxisConvertible { public var axis: Axis { .fixed(size: self) } }
extension String: AxisConvertible { public var axis: Axis { .named(name: self) } }

extension ArraySpec {
  /// An array of `type`, such as `ArraySpec("scores", Float.self, ["tokens", 9])`.
  ///
  /// An input of integers may hold only `values`, if they are given. A request may leave out one that `isOptional`.
  public init(
    _ name: String, _ type: (some CudaElement).Type, _ shape: [any AxisConvertible], values: ClosedRange<Int>? = nil,
    isOptional: Bool = false
  ) {
    self.init(
      name: name, element: type.elementType, shape: shape.map(\.axis),
      values: values.map { ValueRange(lowest: $0.lowerBound, highest: $0.upperBound) }, isOptional: isOptional)
  }

  /// An input that may hold only `values`, such as `ArraySpec("ids", Int32.self, ["tokens"], values: 0..<30522)`.
  public init(
    _ name: String, _ type: (some CudaElement).Type, _ shape: [any AxisConvertible], values: Range<Int>,
    isOptional: Bool = false
  ) {
    self.init(name, type, shape, isOptional: isOptional)
    if values.isEmpty {
      // The pipeline refuses this, and names the array.
      self.values = ValueRange(lowest: 1, highest: 0)
    } else {
      self.values = ValueRange(lowest: values.lowerBound, highest: values.upperBound - 1)
    }
  }
}
