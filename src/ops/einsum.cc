// Einsum, as a chain of batched matrix products.

#include <map>

#include "ops/operator.h"

namespace onnxfuse::ops {
namespace {

/// A letter, or for the axes of an ellipsis -1 for the last, -2 for the one before, and so on.
using Labels = std::vector<int>;

struct Term {
  Value value;
  Labels labels;

  int axis_of(int label) const {
    return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
  }
  Dims sizes(const Labels& some) const {
    return map_to_vector(some, [&](int label) { return value.size(axis_of(label)); });
  }
  Value arranged(const Labels& order) const {
    return transpose(value, map_to_vector(order, [&](int label) { return axis_of(label); }));
  }
};

template <typename Predicate>
Labels those(Labels labels, Predicate holds) {
  std::erase_if(labels, std::not_fn(holds));
  return labels;
}

Labels parse_labels(OpContext& op, std::string_view text, int ellipsis_axes) {
  Labels labels;
  for (bool has_ellipsis = false; !text.empty();) {
    const bool is_ellipsis = text.starts_with("...") && !std::exchange(has_ellipsis, true);
    const char lower = static_cast<char>(text[0] | 0x20);
    if (!is_ellipsis && (lower < 'a' || lower > 'z')) {
      op.reject("its equation {} is malformed at {}", quote(op.text("equation", "")), quote(text));
    }
    labels = concatenated(std::move(labels),
                          is_ellipsis ? integers(-ellipsis_axes, 0) : Labels{text[0]});
    text.remove_prefix(is_ellipsis ? 3 : 1);
  }
  return labels;
}

// A label that repeats within an operand takes its diagonal.
Term read_operand(OpContext& op, int index, std::string_view text) {
  const Value x = op.input(index);
  const Term whole{x, parse_labels(op, text, x.rank() + 3 - length(text))};
  if (length(whole.labels) != x.rank())
    op.reject("the labels {} do not suit {}", quote(text), op.describe(index));
  Term diagonal{x, {}};
  for (const int label : whole.labels) intern(diagonal.labels, label);
  if (diagonal.labels == whole.labels) return whole;
  if (whole.sizes(whole.labels) != x.shape())
    op.reject("axes of one label differ in {}", op.describe(index));
  diagonal.value = gather(x, map_to_vector(whole.labels, [&](int label) {
                            return coordinate(op.builder(), whole.sizes(diagonal.labels),
                                              diagonal.axis_of(label));
                          }));
  return diagonal;
}

Term sum_all_but(const Term& term, const Labels& needed) {
  AxisSet axes;
  for (const int label : term.labels) {
    if (!contains(needed, label)) axes.add(term.axis_of(label));
  }
  return {squeeze(sum(term.value, axes), axes),
          those(term.labels, [&](int label) { return contains(needed, label); })};
}

Term contract(Term a, Term b, const Labels& needed) {
  a = sum_all_but(a, concatenated(needed, b.labels));
  b = sum_all_but(b, concatenated(needed, a.labels));
  const Labels shared = those(a.labels, [&](int label) { return contains(b.labels, label); });
  const Labels batch = those(shared, [&](int label) { return contains(needed, label); });
  const Labels summed = those(shared, [&](int label) { return !contains(needed, label); });
  const Labels rows = those(a.labels, [&](int label) { return !contains(shared, label); });
  const Labels columns = those(b.labels, [&](int label) { return !contains(shared, label); });
  const Dims depth = ir::broadcast_shapes(a.sizes(summed), b.sizes(summed));

  // As [batch..., own, depth].
  const auto matrices = [&](const Term& term, const Labels& own) {
    const Labels leading = concatenated(batch, own);
    const Value spread = broadcast_to(term.arranged(concatenated(leading, summed)),
                                      concatenated(term.sizes(leading), depth));
    return reshape(spread,
                   concatenated(term.sizes(batch), {product(term.sizes(own)), product(depth)}));
  };
  const int last = length(batch) + 1;
  const Value left = matrices(a, rows);
  const Value right = matrices(b, columns);
  const bool is_matmul = !summed.empty() && !(rows.empty() && columns.empty());
  const Value result =
      is_matmul ? matmul(left, move_axis(right, last, last - 1))
                : promote(sum(widen(unsqueeze(left, {last})) * widen(unsqueeze(right, {last - 1})),
                              {last + 1}),
                          left.type());
  const Dims shape = concatenated(ir::sizes_of(result.shape(), 0, last - 1),
                                  concatenated(a.sizes(rows), b.sizes(columns)));
  return {reshape(result, shape), concatenated(batch, concatenated(rows, columns))};
}

Value einsum(OpContext& op) {
  std::string equation = op.text("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string_view operands = std::string_view(equation).substr(0, arrow);
  if (std::ranges::count(operands, ',') + 1 != op.input_count()) {
    op.reject("its equation {} does not have {} operands", quote(equation), op.input_count());
  }
  std::vector<Term> terms;
  std::map<int, int> appearances;
  for (int index = 0; index < op.input_count(); ++index) {
    const std::string_view text = operands.substr(0, operands.find(','));
    operands.remove_prefix(std::min(text.size() + 1, operands.size()));
    terms.push_back(read_operand(op, index, text));
    for (const int label : parse_labels(op, text, op.input(index).rank() + 3 - length(text)))
      ++appearances[label];
  }

  Labels wanted;
  for (const auto& [label, count] : appearances) {
    if (label < 0 || count == 1) wanted.push_back(label);
  }
  if (arrow != equation.npos) {
    wanted = parse_labels(op, equation.substr(arrow + 2),
                          length(those(wanted, [](int label) { return label < 0; })));
  }
  if (!std::ranges::all_of(wanted, [&](int label) {
        return appearances.contains(label) && std::ranges::count(wanted, label) == 1;
      })) {
    op.reject("the result in its equation {} has a label that is new or repeated", quote(equation));
  }

  Term result = terms[0];
  for (size_t next = 1; next < terms.size(); ++next) {
    Labels needed = wanted;
    for (const Term& later : std::span(terms).subspan(next + 1))
      needed = concatenated(needed, later.labels);
    result = contract(result, terms[next], needed);
  }
  return sum_all_but(result, wanted).arranged(wanted);
}

}  // namespace

Table einsum_operators() {
  return {{"Einsum", 12, "T... -> T", {kNumbers}, "equation:string!", einsum}};
}

}  // namespace onnxfuse::ops
