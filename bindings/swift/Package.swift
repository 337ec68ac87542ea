// swift-tools-version: 6.0
// For a dependency by path. Run ./prepare first: it builds the native library and the bindings. The manifest at the top
// of the repository is for a dependency by URL.

import PackageDescription

let package = Package(
  name: "Cushare",
  products: [.library(name: "Cushare", targets: ["Cushare"])],
  targets: [
    .systemLibrary(name: "CushareFFI"),
    .target(name: "Cushare", dependencies: ["CushareFFI"]),
  ],
  swiftLanguageModes: [.v6]
)
