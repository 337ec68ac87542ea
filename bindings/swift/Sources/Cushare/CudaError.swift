import Foundation

/// Every error from the SDK. The message names the call, the cause and the remedy.
///
/// Catch one kind with `catch CudaError.closed`, or all with `catch let error as CudaError`.
public struct CudaError: LocalizedError, CustomStringConvertible {
  public let kind: Kind
  public let message: String
  /// What a pipeline's body threw, when the kind is `body`. A `CudaError` that a body throws is passed on as it is.
  public let cause: (any Error)?
  /// The driver function that failed, when the kind is `driver`.
  public let call: String?
  /// Its `CUresult`.
  public let code: Int?

  init(_ kind: Kind, _ message: String, cause: (any Error)? = nil, driver: DriverFailure? = nil) {
    self.kind = kind
    self.message = message
    self.cause = cause
    self.call = driver?.call
    self.code = driver?.code
  }

  public var description: String { message }
  public var errorDescription: String? { message }
}

extension CudaError.Kind {
  /// Lets a `catch` clause name a kind.
  public static func ~= (kind: Self, error: any Error) -> Bool { (error as? CudaError)?.kind == kind }
}
