#include "backend/cuda/codegen/source_writer.h"
#include "backend/cuda/device_code.h"
#include "backend/cuda/launches.h"

namespace onnxfuse::backend::cuda {

LaunchPtr bind_scatter(const Call& call, const Binder& binder, const Setting& setting) {
  const Array data = binder.array(call.inputs[0]);
  const Array rows = binder.array(call.inputs[1]);
  const Array updates = binder.array(call.inputs[2]);
  const Array result = binder.array(call.outputs[0]);
  const int64_t bytes = data.size() * static_cast<int64_t>(size_of(data.type));
  const int64_t row_bytes =
      call.inputs[0].shape[1].known_factor() * static_cast<int64_t>(size_of(data.type));
  const int unit =
      alignment_of(binder.alignment(data.place) | binder.alignment(result.place) | row_bytes);
  const auto& how = std::get<ir::Scatter>(call.primitive);
  std::vector<KernelLaunch> calls;
  if (!how.is_in_place) {
    calls.push_back(
        {setting.functions.get(fmt::format("using Unit = Word<{}>;\n{}", unit, device_code::copy)),
         Grid::covering(bytes / unit), Arguments::of(data.place, result.place, bytes / unit)});
  }

  const std::optional<ir::Op> combine = how.combine;
  const std::string source = fmt::format(
      "using T = {};\nDEVICE T Combine(T a, T b) {{ return {}; }}\n{}", device_type(data.type),
      combine ? fmt::format("{}(a, b)", traits(*combine).name) : "b", device_code::scatter);
  calls.push_back(
      {setting.functions.get(source), Grid::covering(updates.size()),
       Arguments::of(rows.place, updates.place, result.place, rows.size(), data.shape[1])});
  return std::make_shared<KernelSequence>(std::move(calls), 0, [updates, how] {
    return fmt::format("{} {} rows of {}", how.is_in_place ? "in place," : "a copy, then",
                       updates.shape[0], updates.shape[1]);
  });
}

}  // namespace onnxfuse::backend::cuda
