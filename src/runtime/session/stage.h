#pragma once

#include <atomic>

#include "backend/binding.h"
#include "core/lru_cache.h"
#include "platform/mutex.h"
#include "runtime/trace/trace.h"

namespace onnxfuse::runtime {

/// A trace, its plan, and that plan's recent bindings.
class CompiledStage {
 public:
  using BindingPtr = std::shared_ptr<const backend::Binding>;

  /// `plan` is null where the reference evaluator runs the trace.
  CompiledStage(std::unique_ptr<Trace> trace, std::shared_ptr<const compiler::Plan> plan);

  const Trace& trace() const { return *trace_; }
  const std::shared_ptr<backend::Executable>& executable() const { return executable_; }

  /// Whether any step reads this input of the program.
  bool reads(int input) const { return is_read_[input]; }

  /// Equal for runs that can share a binding.
  std::vector<int64_t> binding_key(const ir::Sizes& sizes, std::span<const int> alignments) const;
  BindingPtr find_binding(const std::vector<int64_t>& key);
  BindingPtr add_binding(const std::vector<int64_t>& key, BindingPtr binding);
  int64_t binding_count() const;

  /// The steering values that last came from device memory with operands of these shapes. A
  /// caller's capture, which cannot read them, assumes that they are the same.
  using SteeringValues = std::map<Reference, Tensor>;
  void remember_steering(const std::vector<int64_t>& shapes, SteeringValues values);
  std::optional<SteeringValues> recall_steering(const std::vector<int64_t>& shapes);

  std::atomic<int64_t> last_used = 0;

  /// The scout's: launches at other sizes, which keep alive the kernels that were compiled for
  /// them.
  std::vector<backend::LaunchPtr> foreseen;
  std::atomic<bool> is_explored = false;

 private:
  static constexpr size_t kMostBindings = 256;

  std::unique_ptr<Trace> trace_;
  std::shared_ptr<backend::Executable> executable_;
  std::vector<bool> is_read_;
  ir::Dims dims_;  // All that the program depends on.

  mutable Mutex mutex_;
  LruCache<std::vector<int64_t>, BindingPtr> bindings_{kMostBindings};
  LruCache<std::vector<int64_t>, SteeringValues> steering_{kMostBindings};
};

/// The compiled stages that begin at one statement.
class Stage {
 public:
  using List = std::vector<std::shared_ptr<CompiledStage>>;

  /// A snapshot, which later additions leave as it is.
  std::shared_ptr<const List> list() const;

  /// Forgets the least recently used if there are too many, and says whether it did.
  bool add(std::shared_ptr<CompiledStage> compiled);

  /// Held while tracing, so that threads that meet the same new shape trace it once.
  Mutex tracing;
  SizeHistory history;

  /// All that its packed plans have been found to read.
  std::atomic<compiler::RowEnds> row_ends;

 private:
  static constexpr size_t kMostCompiled = 32;

  mutable Mutex mutex_;
  std::shared_ptr<const List> list_ = std::make_shared<List>();
};

}  // namespace onnxfuse::runtime
