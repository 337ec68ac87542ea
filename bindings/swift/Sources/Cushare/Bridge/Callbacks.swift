// A closure in the place of the interface's body.

final class ClosureBody: Body {
  private let body: @Sendable (Lane) throws -> Void

  init(_ body: @escaping @Sendable (Lane) throws -> Void) { self.body = body }

  func enqueue(lane: Lane) throws {
    do {
      try body(lane)
    } catch {
      throw CallbackError.Failed(reason: String(describing: error), thrown: ThrownError(error))
    }
  }
}

/// What a body threw, on its way through Rust to a caller that may be on another thread.
final class ThrownError: Cause {
  let error: any Error

  init(_ error: any Error) { self.error = error }

  func isInterruption() -> Bool { false }
}
