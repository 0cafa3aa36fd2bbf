#include "backend/attention.h"

#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend {

BoundAttention::BoundAttention(const Call& call, const Binder& binder)
    : how(std::get<ir::Attention>(call.primitive)),
      q(binder.array(call.inputs[0])),
      k(binder.array(call.inputs[1])),
      v(binder.array(call.inputs[2])),
      result(binder.array(call.outputs[0])) {
  if (how.has_heads_first) return;
  std::swap(result.shape[1], result.shape[2]);
  std::swap(result.strides[1], result.strides[2]);
}

bool BoundAttention::has(Role role) const { return contains(how.programs, role); }

std::string BoundAttention::describe() const {
  std::string text =
      fmt::format("{} x {} heads{}, {} queries x {} keys", batches, key_heads * group,
                  group > 1 ? fmt::format(" in groups of {}", group) : "", queries, keys);
  for (const auto& [role, words] :
       {std::pair(Role::Scores, "a score program"), std::pair(Role::Marks, "masked tiles skipped"),
        std::pair(Role::Lengths, "a length for each batch"), std::pair(Role::Sinks, "sinks")}) {
    if (has(role)) text += fmt::format(", {}", words);
  }
  return text;
}

}  // namespace onnxfuse::backend
