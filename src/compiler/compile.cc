#include "compiler/compile.h"

#include <cstdlib>

#include "compiler/passes/passes.h"
#include "compiler/plan/print.h"
#include "compiler/planner.h"
#include "core/fail.h"
#include "core/util.h"
#include "ir/print.h"
#include "ir/verify.h"

namespace onnxfuse::compiler {
namespace {

struct Pass {
  std::string_view name;
  void (*run)(ir::Program&, Context&);
};

// A pass that rearranges weights leaves the work itself to the folding after it.
constexpr Pass kFold{"fold_constants", fold_constants};
constexpr std::array kPasses{
    Pass{"expand_determinants", expand_determinants},
    Pass{"match_attention", match_attention},
    Pass{"skip_padding", skip_padding},
    Pass{"inline_scores", inline_scores},
    Pass{"mark_cells", mark_cells},
    Pass{"keep_bytes", keep_bytes},
    Pass{"match_byte_products", match_byte_products},
    Pass{"quantize_weights", quantize_weights},
    Pass{"lower_precision", lower_precision},
    Pass{"choose_integer_products", choose_integer_products},
    Pass{"sink_transposes", sink_transposes},
    kFold,
    Pass{"merge_layers", merge_layers},
    Pass{"choose_implementations", choose_implementations},
    Pass{"join_siblings", join_siblings},
    Pass{"split_reductions", split_reductions},
    Pass{"shorten_quantization", shorten_quantization},
    kFold,
    Pass{"insert_copies", insert_copies},
    kFold,
};

constexpr std::string_view kTrace = "trace";
constexpr std::string_view kPlan = "plan";

class Compiler {
 public:
  Compiler(Context context, const Listener* listener, int loop_depth)
      : context_(std::move(context)), listener_(listener), loop_depth_(loop_depth) {}

  Plan run(const ir::Program& traced) && {
    inspect(traced, kTrace);
    ir::Program program = ir::copy_of(traced);
    for (const Pass& pass : kPasses) {
      pass.run(program, context_);
      inspect(program, pass.name);
    }
    Plan plan = make_plan(program, context_, [&](const ir::Program& body) {
      return Compiler({context_.target, context_.constants}, listener_, loop_depth_ + 1).run(body);
    });
    if (listener_ != nullptr) {
      listener_->show(loop_depth_, kPlan,
                      print(plan, [&](const Step& step) { return names_of(step.origins); }));
    }
    return plan;
  }

 private:
  void inspect(const ir::Program& program, std::string_view after) const {
    static const bool verifies = std::getenv("ONNXFUSE_VERIFY") != nullptr;
    if (const auto violation = verifies ? find_violation(program) : std::nullopt)
      internal_error(fmt::format("after {}, {}", after, *violation));
    if (listener_ == nullptr) return;
    listener_->show(loop_depth_, after, print(program, [&](const ir::Node& node) {
                      return node.is<ir::Input>() ? "" : names_of(context_.origins_of(node));
                    }));
  }

  std::string names_of(std::vector<int> origins) const {
    std::erase(origins, ir::Node::kNoOrigin);
    return join(origins, ", ", listener_->name_origin);
  }

  Context context_;
  const Listener* listener_;
  int loop_depth_;
};

}  // namespace

std::vector<std::string_view> listing_names() {
  std::vector names{kTrace};
  for (const Pass& pass : kPasses) intern(names, pass.name);
  return concatenated(std::move(names), {kPlan});
}

Plan compile(const ir::Program& program, const Target& target, Constants& constants,
             const Listener* listener, const Padding* padding) {
  constants.prune();
  return Compiler({target, constants, padding}, listener, 0).run(program);
}

}  // namespace onnxfuse::compiler
