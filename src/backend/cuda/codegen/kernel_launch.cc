#include "backend/cuda/codegen/kernel_launch.h"
#include "backend/cuda/codegen/codegen.h"

namespace onnxfuse::backend::cuda {

LaunchPtr bind_kernel(const Kernel& kernel, const Binder& binder, const Setting& setting) {
  const Space space(kernel, binder.sizes());
  const Scheduled scheduled = choose_schedule(kernel, space, setting.gpu);
  auto [variant, arguments, blocks, launches, scratch_bytes] =
      choose_variant(kernel, space, scheduled, binder);

  FunctionPtr& function = binder.memo<std::map<Variant, FunctionPtr>>()[variant];
  if (!function) function = setting.functions.get(generate_source(kernel, variant));

  std::vector<KernelLaunch> calls;
  for (int pass = 0; pass < launches; ++pass) {
    if (variant.pass.is_parameter) arguments.set(static_cast<int>(variant.pass.value), pass);
    calls.push_back({function, {blocks, variant.schedule.threads()}, arguments});
  }
  return std::make_shared<KernelSequence>(
      std::move(calls), scratch_bytes,
      std::bind_front(describe, scheduled, kernel.has_reduction()));
}

}  // namespace onnxfuse::backend::cuda
