#pragma once

#include "compiler/plan/plan.h"

namespace onnxfuse::compiler {

/// Lets the intermediates of a plan share memory wherever their lifetimes allow.
class ArenaPlanner {
 public:
  static constexpr int64_t kAlignment = 256;

  struct Layout {
    std::vector<int64_t> offsets;  // In bytes, for each buffer of the plan that is in the arena.
    int64_t bytes = 0;
  };

  explicit ArenaPlanner(const Plan& plan);

  Layout lay_out(const ir::Sizes& sizes) const;

 private:
  struct Event {
    int buffer;
    bool is_release;
  };

  const Plan& plan_;
  std::vector<Event> events_;
};

}  // namespace onnxfuse::compiler
