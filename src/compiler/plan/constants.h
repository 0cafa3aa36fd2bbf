#pragma once

#include <functional>
#include <unordered_map>

#include "ir/node.h"
#include "platform/mutex.h"

namespace onnxfuse::compiler {

/// The constants that plans have computed, each once. They belong to those plans, and go with the
/// last of them.
class Constants {
 public:
  /// Runs a program that has no inputs, and gives its outputs as dense host tensors.
  using Evaluate = std::function<std::vector<Tensor>(const ir::Program&)>;

  /// Sessions that have one in common find each other's constants.
  struct Store {
    Mutex mutex;
    std::unordered_map<Digest, std::weak_ptr<Weight>> weights;
  };

  /// Without `evaluate`, nothing is folded.
  explicit Constants(Evaluate evaluate = {},
                     std::shared_ptr<Store> store = std::make_shared<Store>())
      : evaluate_(std::move(evaluate)), store_(std::move(store)) {}

  bool can_fold() const { return evaluate_ != nullptr; }

  /// The values of constant nodes of `program`. Nothing else in it reads the `spent` weights, so
  /// those that are quantised, or packed into words, retire.
  std::vector<WeightPtr> fold(ir::Program& program, const std::vector<const ir::Node*>& nodes,
                              const std::vector<const ir::Node*>& spent);

  /// A literal that holds no dynamic element.
  WeightPtr store(const ir::Node& literal);

  /// Forgets those that are gone.
  void prune();

 private:
  bool retire(const ir::Node& source, const ir::Node& folded, const WeightPtr& value) const;

  Evaluate evaluate_;
  std::shared_ptr<Store> store_;
};

}  // namespace onnxfuse::compiler
