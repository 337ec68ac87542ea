// How integers, borrowed bytes and errors cross to and from Rust.

internal import CushareFFI
import Foundation

/// Every integer is an `Int` in Swift. One too wide for its slot becomes the slot's limit rather than wrapping, so
/// Rust refuses it, or clamps it, like any other value that is out of range.
enum IntegerConverter<Wire: FixedWidthInteger>: FfiConverter {
  static func lift(_ value: Wire) throws -> Int { Int(value) }

  static func lower(_ value: Int) -> Wire { Wire(clamping: value) }

  static func read(from reader: inout (data: Data, offset: Data.Index)) throws -> Int { try lift(readInt(&reader)) }

  static func write(_ value: Int, into writer: inout [UInt8]) { writeInt(&writer, lower(value)) }
}

typealias FfiConverterInt32 = IntegerConverter<Int32>
typealias FfiConverterInt64 = IntegerConverter<Int64>

/// It starts with room for a usual signature or launch, since growing from nothing costs more than the writing.
func createWriter() -> [UInt8] { Array(unsafeUninitializedCapacity: 128) { _, _ in } }

/// Lends memory to Rust for one call. UniFFI takes a `Data`, which would cost a copy of every array.
enum BorrowedBytes {
  /// UniFFI gives borrowed bytes a 32-bit length.
  static func check(count: Int, stride: Int = 1) throws {
    guard count <= Int(Int32.max) / max(stride, 1) else {
      throw CudaError(
        .tooLarge, "one call moves less than 2 GiB, but got \(count) elements of size \(stride): move it in slices")
    }
  }

  static func lower<Value>(_ bytes: UnsafeRawBufferPointer, _ call: (ForeignBytes) throws -> Value) throws -> Value {
    try check(count: bytes.count)
    return try call(ForeignBytes(rawBufferPointer: bytes))
  }

  static func lower<Value>(
    _ bytes: UnsafeMutableRawBufferPointer, _ call: (ForeignBytes) throws -> Value
  ) throws -> Value {
    try lower(UnsafeRawBufferPointer(bytes), call)
  }
}

typealias FfiConverterByRefBytes = BorrowedBytes
typealias FfiConverterByMutRefBytes = BorrowedBytes

private typealias Reader = (data: Data, offset: Data.Index)

private func readCudaError(from reader: inout Reader) throws -> CudaError {
  let kinds = CudaError.Kind.allCases
  // Variants are numbered from 1.
  let index = try FfiConverterInt32.read(from: &reader) - 1
  return CudaError(kinds.indices.contains(index) ? kinds[index] : .internal, try FfiConverterString.read(from: &reader))
}

func liftCudaError(_ buffer: RustBuffer) throws -> CudaError {
  defer { buffer.deallocate() }
  var reader = createReader(data: Data(rustBuffer: buffer))
  return try readCudaError(from: &reader)
}

/// The error of a call that may have run a body, with what that body threw as its cause.
func liftRequestError(_ buffer: RustBuffer) throws -> CudaError {
  defer { buffer.deallocate() }
  var reader = createReader(data: Data(rustBuffer: buffer))
  // This skips the number of its only variant.
  _ = try FfiConverterInt32.read(from: &reader)
  let error = try readCudaError(from: &reader)
  guard let thrown = try FfiConverterOptionTypeCause.read(from: &reader) as? ThrownError else { return error }
  // As in Rust, an error of the SDK's own keeps its kind when it passes through a body.
  return thrown.error as? CudaError ?? CudaError(error.kind, error.message, cause: thrown.error)
}
