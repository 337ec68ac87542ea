// How Rust calls Swift's implementations of the UDL's traits.

internal import CushareFFI

/// A handle is the address of one of these, made odd, which is how UniFFI knows that it is ours.
final class CallbackHandle<Implementation> {
  private let implementation: Implementation

  private init(_ implementation: Implementation) { self.implementation = implementation }

  static func make(_ implementation: Implementation) -> UInt64 {
    UInt64(UInt(bitPattern: Unmanaged.passRetained(CallbackHandle(implementation)).toOpaque())) | 1
  }

  static func get(_ handle: UInt64) -> Implementation {
    Unmanaged<CallbackHandle>.fromOpaque(address(of: handle)).takeUnretainedValue().implementation
  }

  /// For a handle that Rust has given back.
  static func take(_ handle: UInt64) -> Implementation {
    Unmanaged<CallbackHandle>.fromOpaque(address(of: handle)).takeRetainedValue().implementation
  }
}

private func address(of handle: UInt64) -> UnsafeRawPointer {
  guard let address = UnsafeRawPointer(bitPattern: UInt(handle & ~1)) else {
    preconditionFailure("the native library gave back a null handle")
  }
  return address
}

/// The table of a trait's functions, which Rust keeps until exit.
func makeCallbackTable(_ methods: [UnsafeRawPointer]) -> UnsafeRawPointer {
  let free: @convention(c) (UInt64) -> Void = { Unmanaged<AnyObject>.fromOpaque(address(of: $0)).release() }
  let clone: @convention(c) (UInt64) -> UInt64 = { handle in
    _ = Unmanaged<AnyObject>.fromOpaque(address(of: handle)).retain()
    return handle
  }
  let functions = [unsafeBitCast(free, to: UnsafeRawPointer.self), unsafeBitCast(clone, to: UnsafeRawPointer.self)]
  let table = UnsafeMutablePointer<UnsafeRawPointer>.allocate(capacity: functions.count + methods.count)
  table.initialize(from: functions + methods, count: functions.count + methods.count)
  return UnsafeRawPointer(table)
}

/// Runs a callback for Rust, and tells it of any error.
func reportingFailure(to status: CallStatus, _ callback: () throws -> Void) {
  do {
    try callback()
  } catch {
    let report = CallbackErrorReport.failed(reason: String(describing: error), thrown: ThrownError(error))
    status.pointee.errorBuf = lowerValue(report) { $0.writeCallbackErrorReport($1) }
    status.pointee.code = CallCode.error.rawValue
  }
}

/// A closure in the place of the interface's body.
final class ClosureBody: Body {
  private let body: @Sendable (Lane) throws -> Void

  init(_ body: @escaping @Sendable (Lane) throws -> Void) { self.body = body }

  func enqueue(lane: Lane) throws { try body(lane) }
}

/// What a body threw, on its way through Rust to a caller that may be on another thread.
final class ThrownError: Cause {
  let error: any Error

  init(_ error: any Error) { self.error = error }

  func isInterruption() -> Bool { false }
}
