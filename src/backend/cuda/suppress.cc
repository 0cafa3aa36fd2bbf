#include "backend/cuda/device_code.h"
#include "backend/cuda/launches.h"

namespace onnxfuse::backend::cuda {

LaunchPtr bind_suppress(const Call& call, const Binder& binder, const Setting& setting) {
  constexpr int kWarps = 16;
  const auto place_of = [&](int input) { return binder.array(call.inputs[input]).place; };
  const Array result = binder.array(call.outputs[0]);
  const int64_t lists = binder.array(call.inputs[1]).size() - 1;
  const std::string source =
      fmt::format("constexpr int kWarps = {};\n{}", kWarps, device_code::suppress);
  std::vector<KernelLaunch> calls{
      {setting.functions.get(source), Grid{lists, kWarps * 32},
       Arguments::of(place_of(0), place_of(1), place_of(2), place_of(3), result.place, Scratch{})}};
  const int64_t kept_bytes = result.size() * 4 * static_cast<int64_t>(sizeof(float));
  return std::make_shared<KernelSequence>(std::move(calls), kept_bytes, [result, lists] {
    return fmt::format("{} boxes in {} lists", result.size(), lists);
  });
}

}  // namespace onnxfuse::backend::cuda
