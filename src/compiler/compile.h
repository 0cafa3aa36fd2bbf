#pragma once

#include "compiler/plan/constants.h"
#include "compiler/plan/plan.h"
#include "compiler/plan/target.h"

namespace onnxfuse::compiler {

/// Is shown the program as text: as it was traced, after each pass, and as a plan. The body of a
/// loop is compiled by itself, between the last pass of the program around it and that one's plan.
struct Listener {
  std::function<std::string(int origin)> name_origin;
  std::function<void(int loop_depth, std::string_view after, std::string text)> show;
};

/// What `Listener::show` may be given as `after`, in order.
std::vector<std::string_view> listing_names();

/// Each output of the plan is a dense buffer of its own.
Plan compile(const ir::Program& program, const Target& target, Constants& constants,
             const Listener* listener = nullptr, const Padding* padding = nullptr);

}  // namespace onnxfuse::compiler
