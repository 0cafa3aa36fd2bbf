#pragma once

#include <functional>
#include <mutex>
#include <unordered_map>

#include "ir/node.h"

namespace onnxfuse::compiler {

/// The constants that a session's plans have computed, each once.
class Constants {
 public:
  /// Runs a program that has no inputs, and gives its outputs as dense host tensors.
  using Evaluate = std::function<std::vector<Tensor>(const ir::Program&)>;

  /// Without `evaluate`, nothing is folded.
  explicit Constants(Evaluate evaluate = {}) : evaluate_(std::move(evaluate)) {}

  bool can_fold() const { return evaluate_ != nullptr; }

  /// The values of constant nodes of `program`.
  std::vector<WeightPtr> fold(ir::Program& program, const std::vector<const ir::Node*>& nodes);

  /// A literal that holds no dynamic element.
  WeightPtr store(const ir::Node& literal);

 private:
  Evaluate evaluate_;
  std::mutex mutex_;
  std::unordered_map<Digest, WeightPtr> weights_;
};

}  // namespace onnxfuse::compiler
