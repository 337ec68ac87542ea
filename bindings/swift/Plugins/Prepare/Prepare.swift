import Foundation
import PackagePlugin

/// Builds the native library and generates the bindings, before the target is compiled.
@main
struct Prepare: BuildToolPlugin {
  func createBuildCommands(context: PluginContext, target: Target) -> [Command] {
    let folder = context.pluginWorkDirectoryURL
    return [
      .prebuildCommand(
        displayName: "Building libcushare.so with cargo",
        executable: context.package.directoryURL.appending(path: "bindings/swift/prepare"),
        arguments: [folder.path],
        environment: ProcessInfo.processInfo.environment,
        outputFilesDirectory: folder.appending(path: "Sources/Cushare"))
    ]
  }
}
