// Sizes as text.
#include "core/fail.h"
#include "core/util.h"
#include "ir/tape.h"

namespace onnxfuse::ir {
namespace {

// Sizes share their parts, so a formula written out in full could double with each layer.
constexpr int kDeepestFormula = 6;

}  // namespace

std::string Tape::formula(Dim dim, bool is_factor, int depth) {
  using Kind = TapeNode::Kind;
  if (const auto known = dim.known()) return std::to_string(*known);
  const TapeNode& node = *dim.node_;
  if (node.alias) return formula(*node.alias, is_factor, depth);
  if (node.kind == Kind::Symbol) return fmt::format("s{}", node.operands[0].value_);
  if (depth == kDeepestFormula || node.kind == Kind::Opaque) return fmt::format("t{}", node.id);

  if (node.kind != Kind::Sum) {
    static constexpr std::array kNames = {"add", "subtract", "multiply", "divide", "modulo",
                                          "min", "max",      "less",     "equal",  "select"};
    const auto operands = std::span(node.operands).first(node.kind == Kind::Select ? 3 : 2);
    return fmt::format(
        "{}({})", kNames[static_cast<int>(node.kind) - static_cast<int>(Kind::Add)],
        join(operands, ", ", [&](Dim each) { return formula(each, false, depth + 1); }));
  }
  std::string text;
  for (const auto& [factors, coefficient] : node.sum.terms()) {
    std::vector<std::string> parts = map_to_vector(factors, [&](int id) {
      return formula({node.tape->values_[id], &node.tape->nodes_[id]}, true, depth + 1);
    });
    const uint64_t magnitude = coefficient < 0 ? -static_cast<uint64_t>(coefficient) : coefficient;
    if (magnitude != 1 || parts.empty()) parts.insert(parts.begin(), std::to_string(magnitude));
    if (coefficient < 0 || !text.empty())
      text += text.empty() ? "-" : coefficient < 0 ? " - " : " + ";
    text += join(parts, "*");
  }
  return is_factor && node.sum.terms().size() > 1 ? fmt::format("({})", text) : text;
}

std::string Dim::formula() const { return Tape::formula(*this, false); }
std::string Dim::formula_as_factor() const { return Tape::formula(*this, true); }

std::string formula(std::span<const Dim> dims) {
  return fmt::format("[{}]", join(dims, ",", std::mem_fn(&Dim::formula)));
}

}  // namespace onnxfuse::ir
