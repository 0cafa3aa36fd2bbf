#include "backend/cuda/device_code.h"
#include "backend/cuda/launches.h"

namespace onnxfuse::backend::cuda {

LaunchPtr bind_find(const Call& call, const Binder& binder, const Setting& setting) {
  const Array flags = binder.array(call.inputs[0]);
  const Array starts = binder.array(call.inputs[1]);
  const Array result = binder.array(call.outputs[0]);
  const std::string source =
      fmt::format("constexpr i64 kBlock = {};\n{}", ir::Find::kBlock, device_code::find);
  std::vector<KernelLaunch> calls{
      {setting.functions.get(source), Grid::covering(starts.size() * 32),
       Arguments::of(flags.place, starts.place, result.place, flags.size(), result.size())}};
  return std::make_shared<KernelSequence>(std::move(calls), 0, [result, starts] {
    return fmt::format("{} among {} blocks", result.size(), starts.size());
  });
}

}  // namespace onnxfuse::backend::cuda
