// How the generated code calls Rust. UniFFI's own versions give a panic a private error type, trap on a mismatched
// library, and ignore cancellation.

internal import CushareFFI

typealias CallStatus = UnsafeMutablePointer<RustCallStatus>

/// Runs once, before the first call. It is false if the library was built from another interface.
private let libraryMatches: Bool = {
  guard case .ok = initializationResult else { return false }
  // Every generated call, even the one that makes a buffer, would wait for this very initialiser.
  var (logger, status) = (createWriter(), RustCallStatus())
  FfiConverterOptionTypeLogger.write(ClosureLogger.shared, into: &logger)
  let buffer = logger.withUnsafeBytes { ffi_cushare_rustbuffer_from_bytes(ForeignBytes(rawBufferPointer: $0), &status) }
  uniffi_cushare_fn_func_set_logger(buffer, &status)
  return status.code == CALL_SUCCESS
}()

private func checkLibrary() throws {
  guard libraryMatches else {
    throw CudaError(.internal, "libcushare.so does not match this package: run bindings/swift/prepare and rebuild")
  }
}

func rustCall<Value>(_ call: (CallStatus) -> Value) throws -> Value {
  try rustCallWithError(liftCudaError, call)
}

func rustCallWithError<Value>(
  _ liftError: (RustBuffer) throws -> any Error, _ call: (CallStatus) throws -> Value
) throws -> Value {
  try checkLibrary()
  var status = RustCallStatus()
  let value = try call(&status)
  switch status.code {
  case CALL_SUCCESS: return value
  case CALL_ERROR: throw try liftError(status.errorBuf)
  case CALL_CANCELLED: throw CancellationError()
  default: throw CudaError(.internal, "cushare has a bug: \(try FfiConverterString.lift(status.errorBuf))")
  }
}

/// Carries a continuation through Rust, which hands it back exactly once.
private final class Poll {
  private let continuation: UnsafeContinuation<Bool, Never>

  init(_ continuation: UnsafeContinuation<Bool, Never>) { self.continuation = continuation }

  var token: UInt64 { UInt64(UInt(bitPattern: Unmanaged.passRetained(self).toOpaque())) }

  static let answer: UniffiRustFutureContinuationCallback = { token, state in
    guard let pointer = UnsafeRawPointer(bitPattern: UInt(token)) else { return }
    let ready: Int8 = 0
    Unmanaged<Poll>.fromOpaque(pointer).takeRetainedValue().continuation.resume(returning: state == ready)
  }
}

/// Awaits a Rust future. Cancelling the task drops the future and throws `CancellationError`, unless the future has
/// finished by then: its result is never lost.
func uniffiRustCallAsync<Raw, Value>(
  rustFutureFunc start: () -> UInt64,
  pollFunc poll: (UInt64, @escaping UniffiRustFutureContinuationCallback, UInt64) -> Void,
  completeFunc complete: (UInt64, CallStatus) -> Raw,
  cancelFunc cancel: @Sendable (UInt64) -> Void,
  freeFunc free: (UInt64) -> Void,
  liftFunc lift: (Raw) throws -> Value,
  errorHandler liftError: (RustBuffer) throws -> any Error
) async throws -> Value {
  try checkLibrary()
  let future = start()
  defer { free(future) }
  await withTaskCancellationHandler {
    var ready = false
    while !ready {
      ready = await withUnsafeContinuation { poll(future, Poll.answer, Poll($0).token) }
    }
  } onCancel: {
    cancel(future)
  }
  return try lift(rustCallWithError(liftError) { complete(future, $0) })
}
