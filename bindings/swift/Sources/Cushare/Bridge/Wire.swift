// How values cross UniFFI's C interface. A number or a handle crosses as it is, and anything else as big-endian bytes
// in a buffer that Rust allocates and the receiver frees.

internal import CushareFFI
import Foundation

/// Lends memory to Rust for one call.
enum BorrowedBytes {
  /// UniFFI gives borrowed bytes a 32-bit length.
  static func check(count: Int, stride: Int = 1) throws {
    guard count <= Int(Int32.max) / max(stride, 1) else {
      throw CudaError(
        .tooLarge, "one call moves less than 2 GiB, but got \(count) elements of size \(stride): move it in slices")
    }
  }

  static func lower(_ bytes: UnsafeRawBufferPointer) throws -> ForeignBytes {
    try check(count: bytes.count)
    return ForeignBytes(len: Int32(bytes.count), data: bytes.baseAddress)
  }
}

private func toRust(_ bytes: [UInt8]) -> RustBuffer {
  var buffer = callInfallibly { Functions.ffi_cushare_rustbuffer_alloc(UInt64(bytes.count), $0) }
  buffer.data.initialize(from: bytes, count: bytes.count)
  buffer.len = UInt64(bytes.count)
  return buffer
}

func lowerString(_ value: String) -> RustBuffer { toRust(Array(value.utf8)) }

func liftString(_ buffer: RustBuffer) -> String {
  liftValue(buffer) { String(decoding: $0.readBytes(Int(buffer.len)), as: UTF8.self) }
}

func lowerValue<Value>(_ value: Value, _ write: (inout Writer, Value) -> Void) -> RustBuffer {
  var writer = Writer()
  write(&writer, value)
  return toRust(writer.bytes)
}

func liftValue<Value>(_ buffer: RustBuffer, _ read: (inout Reader) -> Value) -> Value {
  defer { callInfallibly { Functions.ffi_cushare_rustbuffer_free(buffer, $0) } }
  var reader = Reader(rest: UnsafeRawBufferPointer(start: buffer.data, count: Int(buffer.len)))
  return read(&reader)
}

struct Writer {
  /// It starts with room for a usual signature or launch, since growing from nothing costs more than the writing.
  fileprivate var bytes = [UInt8](unsafeUninitializedCapacity: 128) { _, _ in }

  mutating func writeInteger(_ value: some FixedWidthInteger) {
    withUnsafeBytes(of: value.bigEndian) { bytes.append(contentsOf: $0) }
  }

  mutating func writeFloat(_ value: Float) { writeInteger(value.bitPattern) }

  mutating func writeDouble(_ value: Double) { writeInteger(value.bitPattern) }

  mutating func writeData(_ value: some Collection<UInt8>) {
    writeInteger(Int32(value.count))
    bytes.append(contentsOf: value)
  }

  mutating func writeString(_ value: String) { writeData(value.utf8) }

  mutating func writeCudaError(_ value: CudaError) {
    writeInteger(Int32(CudaError.Kind.allCases.prefix { $0 != value.kind }.count + 1))
    writeString(value.message)
  }

  mutating func writeOptional<Value>(_ value: Value?, _ write: (inout Writer, Value) -> Void) {
    writeInteger(Int8(value == nil ? 0 : 1))
    if let value { write(&self, value) }
  }

  mutating func writeArray<Item>(_ items: some Collection<Item>, _ write: (inout Writer, Item) -> Void) {
    writeInteger(Int32(items.count))
    for item in items { write(&self, item) }
  }

  mutating func writeMap<Key, Value>(
    _ entries: [Key: Value], _ writeKey: (inout Writer, Key) -> Void, _ writeValue: (inout Writer, Value) -> Void
  ) {
    writeArray(entries) { writer, entry in
      writeKey(&writer, entry.key)
      writeValue(&writer, entry.value)
    }
  }
}

struct Reader {
  fileprivate var rest: UnsafeRawBufferPointer

  fileprivate mutating func readBytes(_ count: Int) -> UnsafeRawBufferPointer {
    defer { rest = UnsafeRawBufferPointer(rebasing: rest[count...]) }
    return UnsafeRawBufferPointer(rebasing: rest[..<count])
  }

  private mutating func readCount() -> Int { Int(readInteger(Int32.self)) }

  mutating func readInteger<Integer: FixedWidthInteger & BitwiseCopyable>(_ type: Integer.Type) -> Integer {
    Integer(bigEndian: readBytes(MemoryLayout<Integer>.size).loadUnaligned(as: type))
  }

  mutating func readFloat() -> Float { Float(bitPattern: readInteger(UInt32.self)) }

  mutating func readDouble() -> Double { Double(bitPattern: readInteger(UInt64.self)) }

  mutating func readData() -> Data { Data(readBytes(readCount())) }

  mutating func readString() -> String { String(decoding: readBytes(readCount()), as: UTF8.self) }

  /// Kinds are numbered from 1.
  mutating func readCudaError() -> CudaError { CudaError(CudaError.Kind.allCases[readCount() - 1], readString()) }

  mutating func readOptional<Value>(_ read: (inout Reader) -> Value) -> Value? {
    readInteger(Int8.self) == 0 ? nil : read(&self)
  }

  mutating func readArray<Item>(_ read: (inout Reader) -> Item) -> [Item] { (0..<readCount()).map { _ in read(&self) } }

  mutating func readMap<Key, Value>(
    _ readKey: (inout Reader) -> Key, _ readValue: (inout Reader) -> Value
  ) -> [Key: Value] {
    Dictionary(uniqueKeysWithValues: readArray { (readKey(&$0), readValue(&$0)) })
  }
}
