// Serves 64 concurrent requests of different sizes through one pipeline, which packs whoever is waiting.
//
//     bindings/swift/prepare
//     swift run --package-path examples/swift/square        # with no GPU, set CUSHARE_DRIVER=sim

import Cushare

let source = """
  extern "C" __global__ void square(const float* in, float* out, int count) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < count) out[i] = in[i] * in[i];
  }
  """

struct WrongResult: Error {}

let context = try Context.primary()
let square = try context.compile(source).kernel("square")

let options = PipelineOptions(
  inputs: [ArraySpec("numbers", Float.self, ["count"])], outputs: [ArraySpec("squares", Float.self, ["count"])],
  maxSizes: ["count": 300], maxPackedRequests: 16, lanes: 2)

// The body describes one pack of requests. Once a size recurs, a CUDA graph replays it and the body is not called.
let pipeline = try Pipeline(context: context, options: options) { lane in
  let count = lane.shape[0]
  try square.launch(grid: (count + 127) / 128, block: 128, arguments: lane.input, lane.output, count)
}

try await withThrowingTaskGroup(of: Void.self) { group in
  for caller in 0..<64 {
    group.addTask {
      let request = (0..<[5, 40, 300][caller % 3]).map { Float(caller + $0) }
      let squares = try await pipeline.run([request], returning: Float.self)
      guard squares == request.map({ $0 * $0 }) else { throw WrongResult() }
    }
  }
  try await group.waitForAll()
}

print("64 right results on \(try devices()[0].name), in \(try pipeline.metrics().packs) packs")
