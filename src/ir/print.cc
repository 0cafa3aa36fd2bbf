#include "ir/print.h"

#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::ir {
namespace {

constexpr int kCommentColumn = 64;
constexpr size_t kMostElementsShown = 8;

/// A primitive's name, and then its fields.
using Words = std::vector<std::string>;

template <typename Numbers>
std::string listed(const Numbers& numbers) {
  return fmt::format("[{}]", join(numbers, ","));
}

// For each axis of the operand, where it is read, as in "[i1, 2 + 3*i0]".
std::string positions_of(const View& view) {
  return fmt::format(
      "[{}]", join(integers(0, length(view.starts)), ", ", [&](int source) {
        Words terms;
        if (!known_equal(view.starts[source], 0)) terms.push_back(view.starts[source].formula());
        for (int axis = 0; axis < length(view.axes); ++axis) {
          const auto [from, step] = view.axes[axis];
          if (from != source) continue;
          terms.push_back(fmt::format(
              "{}i{}", known_equal(step, 1) ? "" : step.formula_as_factor() + "*", axis));
        }
        return terms.empty() ? "0" : join(terms, " + ");
      }));
}

class Speller {
 public:
  explicit Speller(DType type) : type_(type) {}

  Words operator()(const Input& input) const { return {fmt::format("input {}", input.index)}; }
  Words operator()(const Constant& /*constant*/) const { return {"constant"}; }
  Words operator()(const Iota& /*iota*/) const { return {"iota"}; }
  Words operator()(const Reshape& /*reshape*/) const { return {"reshape"}; }
  Words operator()(const Gather& /*gather*/) const { return {"gather"}; }
  Words operator()(const Products& /*products*/) const { return {"products"}; }
  Words operator()(const Find& /*find*/) const { return {"find"}; }
  Words operator()(const Determinant& /*determinant*/) const { return {"determinant"}; }
  Words operator()(const Suppress& /*suppress*/) const { return {"suppress"}; }
  Words operator()(const View& view) const { return {"view", positions_of(view)}; }
  Words operator()(const Pad& pad) const { return {"pad", "before=" + formula(pad.before)}; }
  Words operator()(const Sort& sort) const { return {"sort", flag(sort.descending, "descending")}; }
  Words operator()(const Scan& scan) const {
    return {fmt::format("scan {}", name_of(scan.reducer))};
  }
  Words operator()(const Concat& concat) const {
    return {"concat", fmt::format("axis={}", concat.axis)};
  }
  Words operator()(const LoopResult& result) const {
    return {fmt::format("result {} of", result.index)};
  }

  Words operator()(const Literal& literal) const {
    const auto shown =
        std::span(literal.elements).first(std::min(literal.elements.size(), kMostElementsShown));
    return {fmt::format("literal {{{}{}}}", join(shown, ", ", std::bind_front(print_scalar, type_)),
                        flag(shown.size() < literal.elements.size(), ", ..."))};
  }

  Words operator()(const Map& map) const {
    return {std::string(traits(map.op).name), flag(map.is_approximate, "approximate")};
  }

  Words operator()(const Reduce& reduce) const {
    std::vector<int> axes = integers(0, AxisSet::kCapacity);
    std::erase_if(axes, [&](int axis) { return !reduce.axes.has(axis); });
    return {fmt::format("reduce {}", name_of(reduce.reducer)), "axes=" + listed(axes)};
  }

  Words operator()(const Scatter& scatter) const {
    return {"scatter",
            scatter.combine ? fmt::format("combine={}", traits(*scatter.combine).name) : "",
            flag(scatter.rows_are_unique, "unique"), flag(scatter.is_in_place, "in_place")};
  }

  Words operator()(const MatMul& matmul) const {
    return {call("matmul", matmul.implementation), coding_of(matmul),
            flag(matmul.accuracy == MatMul::Accuracy::Exact, "exact"),
            flag(matmul.accuracy == MatMul::Accuracy::Rough, "rough")};
  }

  Words operator()(const GroupedMatMul& matmul) const {
    return {call("grouped_matmul", matmul.implementation), coding_of(matmul)};
  }

  Words operator()(const Conv& conv) const {
    const auto unless_ones = [](std::string_view name, const std::vector<int64_t>& steps) {
      return flag(product_of(steps) != 1, fmt::format("{}={}", name, listed(steps)));
    };
    return {call("conv", conv.implementation),
            unless_ones("strides", conv.strides),
            unless_ones("dilations", conv.dilations),
            "before=" + formula(conv.before),
            flag(conv.groups != 1, fmt::format("groups={}", conv.groups)),
            flag(conv.is_exact, "exact")};
  }

  Words operator()(const Attention& attention) const {
    const auto name = [](Attention::Role role) { return name_of(role); };
    return {call("attention", attention.implementation),
            fmt::format("scale={:.6g}", attention.scale),
            flag(attention.zeroes == Attention::Zeroes::HiddenRows, "zeroes_hidden_rows"),
            flag(attention.zeroes == Attention::Zeroes::UndefinedRows, "zeroes_undefined_rows"),
            flag(attention.has_heads_first, "heads_first"),
            flag(!attention.packed.empty(), "packed=" + formula(attention.packed)),
            flag(!attention.programs.empty(), "with=" + join(attention.programs, ",", name))};
  }

  Words operator()(const Loop& loop) const {
    return {"loop", fmt::format("trips={} states={}", loop.trips.formula(), loop.states)};
  }

  Words operator()(const Copy& copy) const {
    return {"copy", flag(copy.destination != 0, "in_place"),
            flag(!copy.order.empty(), "order=" + listed(copy.order))};
  }

 private:
  static std::string flag(bool is_set, std::string_view text) {
    return std::string(is_set ? text : "");
  }

  static std::string call(std::string_view name, std::string_view implementation) {
    return fmt::format("{}{}", name,
                       flag(!implementation.empty(), fmt::format("<{}>", implementation)));
  }

  static std::string coding_of(const auto& matmul) {
    const auto [bits, block, zero, levels] = matmul.coding;
    return flag(bits != 0, fmt::format("bits={} block={}", bits, block)) +
           flag(zero != Coding::kOwnZeros, fmt::format(" zero={}", zero)) +
           flag(levels.has_value(), " levels");
  }

  DType type_;
};

void print_into(std::string& text, const Program& program, int depth,
                const std::function<std::string(const Node&)>& describe) {
  const std::string indent(2 * static_cast<size_t>(depth), ' ');
  std::vector<int> numbers(program.nodes.size());
  const auto name = [&](const Node* node) { return fmt::format("%{}", numbers[node->id]); };
  for (int next = 0; const Node* node : program.live_nodes()) {
    numbers[node->id] = next++;
    std::string line =
        fmt::format("{}{} = {}", indent, name(node),
                    print_operation(node->primitive, node->type, join(node->operands, ", ", name)));
    const auto* loop = node->as<Loop>();
    if (loop == nullptr) line += fmt::format(" : {}{}", name_of(node->type), formula(node->shape));
    text += commented(line, describe ? describe(*node) : "");
    if (loop != nullptr) print_into(text, *loop->body, depth + 1, describe);
  }
  text += fmt::format("{}return {}\n", indent, join(program.outputs, ", ", name));
}

}  // namespace

std::string print(const Program& program, const std::function<std::string(const Node&)>& describe) {
  std::string text;
  print_into(text, program, 0, describe);
  return text;
}

std::string print_operation(const Primitive& primitive, DType type, std::string_view operands) {
  Words words = std::visit(Speller(type), primitive);
  words.emplace(words.begin() + 1, operands);
  std::erase(words, "");
  return join(words, " ");
}

std::string print_scalar(DType type, Scalar value) {
  if (!is_float(type)) return value.formula();
  if (!value.known()) return "a function of sizes";
  const double real = real_from_bits(*value.known());
  return type == DType::Float64 ? fmt::format("{}", real)
                                : fmt::format("{}", static_cast<float>(real));
}

std::string commented(std::string_view line, std::string_view comment) {
  if (comment.empty()) return fmt::format("{}\n", line);
  return fmt::format("{:{}}  # {}\n", line, kCommentColumn, comment);
}

}  // namespace onnxfuse::ir
