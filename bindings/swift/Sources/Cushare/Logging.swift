// Where the SDK's warnings and reports of progress go.

import Foundation
internal import Synchronization

/// Sends warnings, such as a failure while freeing, to `handler`. They can come from any thread.
///
/// They go to standard error until this is called, and again once it is given `nil`.
public func setLogger(_ handler: (@Sendable (String) -> Void)?) {
  ClosureLogger.shared.warnings.set(handler)
}

/// Sends the progress of long calls, such as `warmUpAll`, to `handler`, on the thread that made the call.
///
/// It goes to standard error until this is called, and again once it is given `nil`.
public func setInfoLogger(_ handler: (@Sendable (String) -> Void)?) {
  ClosureLogger.shared.progress.set(handler)
}

final class ClosureLogger: Logger {
  static let shared = ClosureLogger()

  fileprivate let warnings = LogLevel(name: "warning")
  fileprivate let progress = LogLevel(name: "info")

  func warn(text: String) { warnings.write(text) }

  func info(text: String) { progress.write(text) }
}

private final class LogLevel: Sendable {
  /// A bare closure would be wrapped once more each time that the mutex lent it out.
  private struct Handler {
    let call: @Sendable (String) -> Void
  }

  private let name: String
  private let handler = Mutex<Handler?>(nil)

  init(name: String) { self.name = name }

  func set(_ call: (@Sendable (String) -> Void)?) {
    // The old handler is freed outside the lock, since freeing what it captured may log.
    _ = handler.withLock { exchange(&$0, with: call.map(Handler.init)) }
  }

  func write(_ text: String) {
    if let handler = handler.withLock({ $0 }) {
      handler.call(text)
    } else {
      try? FileHandle.standardError.write(contentsOf: Data("cushare: \(name): \(text)\n".utf8))
    }
  }
}
