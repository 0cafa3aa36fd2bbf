#pragma once

#include <functional>
#include <unordered_map>

#include "ir/node.h"
#include "platform/mutex.h"

namespace onnxfuse::compiler {

/// The constants that a session's plans have computed, each once. They belong to those plans, and
/// go with the last of them.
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

  /// Forgets those that are gone.
  void prune();

 private:
  Evaluate evaluate_;
  Mutex mutex_;
  std::unordered_map<Digest, std::weak_ptr<Weight>> weights_;
};

}  // namespace onnxfuse::compiler
