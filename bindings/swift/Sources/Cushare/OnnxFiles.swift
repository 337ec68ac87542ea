import Foundation

extension Pipeline {
  /// Serves the ONNX file at a file URL. The arrays come from the file, so `options` must declare none.
  public convenience init(context: Context, onnx url: URL, options: PipelineOptions = PipelineOptions()) throws {
    guard url.isFileURL else {
      throw CudaError(.invalidArgument, "`\(url)` is not a file URL: download the model, or use URL(filePath:)")
    }
    try self.init(context: context, onnx: url.path, options: options)
  }
}
