#pragma once

#include "backend/backend.h"
#include "compiler/memory/arena.h"
#include "platform/mutex.h"

namespace onnxfuse::backend {

/// A plan, with what its steps keep from one binding to the next.
class Executable {
 public:
  explicit Executable(std::shared_ptr<const compiler::Plan> plan);

  const compiler::Plan& plan() const { return *plan_; }
  const std::shared_ptr<const compiler::Plan>& shared_plan() const { return plan_; }

  /// The launches that differ from the last call's, unprepared, and without the loops. For an
  /// executable that has no bindings.
  std::vector<LaunchPtr> rehearse(Backend& backend, const ir::Sizes& sizes,
                                  std::span<const int> alignments);

 private:
  friend class Binding;

  /// A new binding keeps the last launch of each step whose own sizes have not changed, which in
  /// decoding is most of them. Of the rest, the kernels that each layer repeats are bound once.
  struct StepState {
    ir::Dims dims;
    std::vector<int> buffers;
    int twin;  // The first step that differs from this one only in its buffers.
    std::any memo;
    std::optional<Shape> key;  // The values of `dims`, and the alignments of its buffers.
    LaunchPtr launch;
    bool is_borrowed = false;  // Whether the launch is the twin's, and names the twin's buffers.
    std::vector<int> used_buffers;
  };

  std::vector<LaunchPtr> bind_steps(Backend& backend, const ir::Sizes& sizes,
                                    std::span<const int> alignments, bool is_rehearsal);

  std::shared_ptr<const compiler::Plan> plan_;
  compiler::ArenaPlanner arena_;
  Mutex mutex_;
  std::vector<StepState> steps_;
};

/// A plan at concrete sizes, strides and alignments. It does not change, so runs may share it.
class Binding {
 public:
  /// `alignments` are those of the inputs and then the outputs.
  Binding(Backend& backend, std::shared_ptr<Executable> executable, const ir::Sizes& sizes,
          std::span<const int> alignments);

  const compiler::Plan& plan() const { return executable_->plan(); }

  /// For each step of the plan; null if it has nothing to do at these sizes.
  const std::vector<LaunchPtr>& launches() const { return launches_; }

  /// Intermediates and scratch together.
  int64_t arena_bytes() const { return intermediate_bytes_ + scratch_bytes_; }

  int64_t launch_count() const { return launch_count_; }

  void run(std::span<const Address> externals, Address arena, Queue& queue,
           bool is_outermost = true) const;

 private:
  std::shared_ptr<Executable> executable_;
  std::vector<LaunchPtr> launches_;
  std::vector<bool> is_borrowed_;
  std::vector<int64_t> offsets_;
  std::vector<Address> weight_addresses_;  // For each buffer.
  std::vector<Tensor> weights_;
  int64_t intermediate_bytes_ = 0;
  int64_t scratch_bytes_ = 0;
  int64_t launch_count_ = 0;
};

}  // namespace onnxfuse::backend
