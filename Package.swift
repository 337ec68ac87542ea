// swift-tools-version: 6.0
// cushare for Swift, as a dependency by git URL. Its plugin builds the native library, which needs Rust.

import PackageDescription

let package = Package(
  name: "Cushare",
  products: [.library(name: "Cushare", targets: ["Cushare"])],
  targets: [
    .systemLibrary(name: "CushareFFI", path: "bindings/swift/Sources/CushareFFI"),
    .plugin(name: "Prepare", capability: .buildTool(), path: "bindings/swift/Plugins/Prepare"),
    .target(
      name: "Cushare", dependencies: ["CushareFFI"], path: "bindings/swift/Sources/Cushare", plugins: ["Prepare"]),
  ],
  swiftLanguageModes: [.v6]
)
