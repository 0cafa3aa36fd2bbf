#pragma once

#include "backend/launch.h"

namespace onnxfuse::backend {

/// An attention step at concrete sizes. Every array has the axes [batch, head, position, element].
/// If it is packed, each batch's positions count from where the lengths say that it starts.
struct BoundAttention {
  using Role = ir::Attention::Role;

  BoundAttention(const Call& call, const Binder& binder);

  /// The queries of all the heads that share one head of keys.
  int64_t rows() const { return group * queries; }

  bool has(Role role) const;
  bool is_packed() const { return !how.packed.empty(); }

  std::string describe() const;

  ir::Attention how;
  Array q, k, v, result;

  int64_t batches = q.shape[0];
  int64_t key_heads = k.shape[1];
  int64_t group = q.shape[1] / key_heads;
  int64_t queries = q.shape[2];
  int64_t keys = k.shape[2];
  int64_t depth = q.shape[3];
  int64_t width = v.shape[3];
};

}  // namespace onnxfuse::backend
