#include "backend/cuda/codegen.h"
#include "backend/cuda/launches.h"

namespace onnxfuse::backend::cuda {

LaunchPtr bind_kernel(const Kernel& kernel, const Binder& binder, const Setting& setting) {
  const Space space(kernel, binder.sizes());
  const Scheduled scheduled = choose_schedule(kernel, space, setting.gpu);
  auto [recipe, arguments, blocks, launches, scratch_bytes] =
      make_recipe(kernel, space, scheduled, binder);

  FunctionPtr& function = binder.memo<std::map<Recipe, FunctionPtr>>()[recipe];
  if (!function) function = setting.functions.get(generate_source(kernel, recipe));

  std::vector<KernelCall> calls;
  for (int pass = 0; pass < launches; ++pass) {
    if (recipe.pass.is_parameter) arguments.set(static_cast<int>(recipe.pass.value), pass);
    calls.push_back({function, {blocks, recipe.schedule.threads()}, arguments});
  }
  return std::make_shared<KernelSequence>(
      std::move(calls), scratch_bytes,
      std::bind_front(describe, scheduled, kernel.has_reduction()));
}

}  // namespace onnxfuse::backend::cuda
