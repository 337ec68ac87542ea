// How the generated code calls Rust.

internal import CushareFFI

typealias CallStatus = UnsafeMutablePointer<RustCallStatus>
typealias PollCallback = @convention(c) (UInt64, Int8) -> Void

enum CallCode: Int8 {
  case success, error, panic, cancelled
}

func callRust<Value>(_ call: (CallStatus) -> Value) throws -> Value {
  var status = RustCallStatus()
  let value = call(&status)
  switch CallCode(rawValue: status.code) {
  case .success: return value
  case .error: throw raised(by: liftValue(status.errorBuf) { $0.readCudaErrorReport() })
  case .cancelled: throw CancellationError()
  default: throw CudaError(.internal, "cushare has a bug: \(liftString(status.errorBuf))")
  }
}

/// For the calls that only allocate, count references or free.
func callInfallibly<Value>(_ call: (CallStatus) -> Value) -> Value {
  var status = RustCallStatus()
  let value = call(&status)
  precondition(status.code == CallCode.success.rawValue, "cushare has a bug: a call that cannot fail has failed")
  return value
}

private func raised(by report: CudaErrorReport) -> CudaError {
  switch report {
  case .failed(let error, let driver, let thrown):
    let cause = (thrown as? ThrownError)?.error
    // As in Rust, an error of the SDK's own keeps its kind when it passes through a body.
    return cause as? CudaError ?? CudaError(error.kind, error.message, cause: cause, driver: driver)
  }
}

/// Carries a continuation through Rust, which hands it back exactly once.
private final class Poll {
  private let continuation: UnsafeContinuation<Bool, Never>

  init(_ continuation: UnsafeContinuation<Bool, Never>) { self.continuation = continuation }

  var token: UInt64 { UInt64(UInt(bitPattern: Unmanaged.passRetained(self).toOpaque())) }

  static let answer: PollCallback = { token, state in
    guard let pointer = UnsafeRawPointer(bitPattern: UInt(token)) else { return }
    let ready: Int8 = 0
    Unmanaged<Poll>.fromOpaque(pointer).takeRetainedValue().continuation.resume(returning: state == ready)
  }
}

/// Awaits a Rust future, and frees it. Cancelling the task drops the future and throws `CancellationError`, unless the
/// future has finished by then: its result is never lost.
func awaitFuture<Value>(
  _ future: UInt64,
  poll: (UInt64, PollCallback, UInt64) -> Void,
  complete: (UInt64, CallStatus) -> Value,
  cancel: @convention(c) (UInt64) -> Void,
  free: (UInt64) -> Void
) async throws -> Value {
  defer { free(future) }
  await withTaskCancellationHandler {
    var ready = false
    while !ready {
      ready = await withUnsafeContinuation { poll(future, Poll.answer, Poll($0).token) }
    }
  } onCancel: {
    cancel(future)
  }
  return try callRust { complete(future, $0) }
}
