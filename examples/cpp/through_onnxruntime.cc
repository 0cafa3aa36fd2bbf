// Runs the demo model in ONNX Runtime, with onnxfuse as its execution provider:
//
//   through_onnxruntime examples/demo/model.onnx

#include <onnxfuse/onnxfuse.h>
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <iostream>

namespace {

void classify(Ort::Env& environment, const char* model) {
  // GPUs come first.
  const std::vector<Ort::ConstEpDevice> devices = environment.GetEpDevices();
  const auto ours = std::ranges::find(devices, std::string_view(onnxfuse::kProviderName),
                                      &Ort::ConstEpDevice::EpName);
  Ort::SessionOptions options;
  options.AppendExecutionProvider_V2(
      environment, {*ours}, std::unordered_map<std::string, std::string>{{"threads", "2"}});
  Ort::Session session(environment, model, options);

  std::array<int64_t, 4> tokens{3, 14, 15, 92};
  const std::array<int64_t, 2> shape{1, 4};
  const Ort::Value input =
      Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault),
                               tokens.data(), tokens.size(), shape.data(), shape.size());
  const char* input_name = "tokens";
  const char* output_name = "probabilities";
  const auto outputs = session.Run(Ort::RunOptions(), &input_name, &input, 1, &output_name, 1);
  for (const float probability : std::span(outputs[0].GetTensorData<float>(), 5))
    std::cout << probability << '\n';
  std::cout << "onnxfuse ran " << onnxfuse::provider_stats().nodes_held << " nodes\n";
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 2) {
    std::cerr << "usage: through_onnxruntime MODEL\n";
    return 2;
  }
  try {
    Ort::Env environment;
    environment.RegisterExecutionProviderLibrary("onnxfuse", onnxfuse::provider_library_path());
    classify(environment, arguments[1]);
    environment.UnregisterExecutionProviderLibrary("onnxfuse");
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
