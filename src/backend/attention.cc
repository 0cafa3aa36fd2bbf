#include "backend/attention.h"

#include "core/fail.h"

namespace onnxfuse::backend {

BoundAttention::BoundAttention(const Call& call, const Binder& binder)
    : how(std::get<ir::Attention>(call.primitive)),
      q(binder.array(call.inputs[0])),
      k(binder.array(call.inputs[1])),
      v(binder.array(call.inputs[2])),
      result(binder.array(call.outputs[0])) {
  std::swap(result.shape[1], result.shape[2]);
  std::swap(result.strides[1], result.strides[2]);
  if (call.inputs.size() > 3) bias = binder.array(call.inputs[3]);
  if (call.inputs.size() > 4) keep = binder.array(call.inputs[4]);
}

std::string BoundAttention::describe() const {
  return fmt::format("{} x {} heads{}, {} queries x {} keys{}{}", batches, key_heads * group,
                     group > 1 ? fmt::format(" in groups of {}", group) : "", queries, keys,
                     bias ? ", bias" : "", keep ? ", mask" : "");
}

}  // namespace onnxfuse::backend
