// Finding and loading libcushare.so. It is not linked, since SwiftPM lets a package that comes by URL name no folder.

internal import CushareFFI
import Foundation

enum Library {
  /// The copy beside the executable, or else the one that was built with this package, or else the library path's.
  nonisolated(unsafe) private static let handle: Result<UnsafeMutableRawPointer, CudaError> = {
    let name = "libcushare.so"
    let beside = Bundle.main.executableURL?.deletingLastPathComponent().appendingPathComponent(name).path
    let path = [beside, Functions.builtLibrary].compactMap { $0 }.first(where: FileManager.default.fileExists) ?? name
    if let handle = dlopen(path, RTLD_NOW) { return .success(handle) }
    let cause = String(cString: dlerror())
    return .failure(CudaError(.notFound, "\(name) did not load (\(cause)): put it beside the executable"))
  }()

  /// Runs once, before the first call. Every generated call would wait for this very initialiser, so it makes none.
  private static let started: Result<Void, CudaError> = handle.flatMap { handle in
    let hasDigest = dlsym(handle, "uniffi_cushare_fn_func_interface_digest") != nil
    guard hasDigest, callInfallibly(Functions.uniffi_cushare_fn_func_interface_digest) == Functions.expectedDigest
    else {
      return .failure(CudaError(.internal, "libcushare.so is of another version than this package: replace it"))
    }
    Functions.registerCallbacks()
    let logger = CallbackHandle<any Logger>.make(ClosureLogger.shared)
    let argument = lowerValue(logger) { $0.writeOptional($1) { $0.writeInteger($1) } }
    callInfallibly { Functions.uniffi_cushare_fn_func_set_logger(argument, $0) }
    return .success(())
  }

  static func requireLoaded() throws { try started.get() }

  static func function<Function>(_ name: String) -> Function {
    guard let handle = try? handle.get(), let address = dlsym(handle, name) else {
      preconditionFailure("libcushare.so has no \(name), although it is of this version")
    }
    return unsafeBitCast(address, to: Function.self)
  }
}
