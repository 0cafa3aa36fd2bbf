#include "backend/attention.h"

#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend {

namespace {

Array by_batch(Array array, const ir::Attention& how, const Binder& binder) {
  if (how.packed.empty()) return array;
  array.shape[0] = binder.sizes()(how.packed[0]);
  array.shape[2] = binder.sizes()(how.packed[1]);
  array.strides[0] = 0;
  return array;
}

Array with_heads_first(Array result, const ir::Attention& how) {
  if (how.has_heads_first) return result;
  std::swap(result.shape[1], result.shape[2]);
  std::swap(result.strides[1], result.strides[2]);
  return result;
}

}  // namespace

BoundAttention::BoundAttention(const Call& call, const Binder& binder)
    : how(std::get<ir::Attention>(call.primitive)),
      q(by_batch(binder.array(call.inputs[0]), how, binder)),
      k(by_batch(binder.array(call.inputs[1]), how, binder)),
      v(by_batch(binder.array(call.inputs[2]), how, binder)),
      result(by_batch(with_heads_first(binder.array(call.outputs[0]), how), how, binder)) {}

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
  return is_packed() ? text + ", packed" : text;
}

}  // namespace onnxfuse::backend
