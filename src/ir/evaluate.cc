#include "ir/evaluate.h"

#include <cmath>

#include "core/fail.h"
#include "core/storage.h"
#include "core/util.h"

namespace onnxfuse::ir {
namespace {

Shape concrete(const Dims& dims) { return map_to_vector(dims, std::mem_fn(&Dim::concrete)); }
double real(Scalar scalar) { return real_from_bits(scalar.concrete()); }

template <typename Visit>
void for_each_position(const Shape& shape, Visit visit) {
  Shape position(shape.size());
  for (int64_t left = product_of(shape); left > 0; --left) {
    visit(std::as_const(position));
    for (int axis = length(shape) - 1; axis >= 0 && ++position[axis] == shape[axis]; --axis) {
      position[axis] = 0;
    }
  }
}

struct Array {
  DType type;
  Shape shape;
  const Elements* elements;

  bool holds(const Shape& position) const {
    return std::ranges::equal(position, shape,
                              [](int64_t i, int64_t n) { return i >= 0 && i < n; });
  }

  Scalar operator[](const Shape& position) const {
    int64_t offset = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      offset = offset * shape[axis] + position[axis];
    }
    return (*elements)[offset];
  }
};

/// Sums and multiplies floats in double, to stand for exact arithmetic.
class Accumulator {
 public:
  Accumulator(Reducer reducer, DType type)
      : op_(combiner(reducer)),
        type_(type),
        wide_(is_float(type) ? DType::Float64 : type),
        total_(identity_of(reducer, type)) {}

  void add(Scalar element) { total_ = compute(op_, wide_, wide_, total_, element); }
  Scalar total() const { return compute(Op::Cast, wide_, type_, total_); }

 private:
  Op op_;
  DType type_;
  DType wide_;
  Scalar total_;
};

class Evaluator {
 public:
  Evaluator(const Node& node, const Operands& operands)
      : node_(node), shape_(concrete(node.shape)) {
    for (int i = 0; i < length(operands); ++i) {
      in_.push_back({node.operand(i).type, concrete(node.operand(i).shape), operands[i]});
    }
  }

  Elements operator()(const Literal& literal) const { return literal.elements; }
  Elements operator()(const Constant& constant) const {
    return elements_of(constant.weight->tensor());
  }
  Elements operator()(const Reshape& /*reshape*/) const { return *in_[0].elements; }
  Elements operator()(const Copy& /*copy*/) const { return *in_[0].elements; }

  Elements operator()(const Iota& /*iota*/) const {
    return each([](const Shape& at) { return at[0]; });
  }

  Elements operator()(const Map& map) const {
    return each([&](const Shape& at) {
      std::array<Scalar, 3> x;
      for (size_t i = 0; i < in_.size(); ++i) x[i] = in_[i][at];
      const Scalar result = compute(map.op, in_.back().type, node_.type, x[0], x[1], x[2]);
      if (is_check(map.op) && result < 0) {
        const int64_t extent = x[1].concrete();
        throw IndexFault{node_.origin, x[0].concrete(), map.op == Op::CheckIndex ? -extent : 0,
                         extent};
      }
      return result;
    });
  }

  Elements operator()(const View& view) const {
    const Shape starts = concrete(view.starts);
    return each([&](const Shape& at) {
      Shape from = starts;
      for (size_t axis = 0; axis < at.size(); ++axis) {
        const auto [source, step] = view.axes[axis];
        if (source != View::kBroadcast) from[source] += at[axis] * step.concrete();
      }
      return in_[0][from];
    });
  }

  Elements operator()(const Concat& concat) const {
    return each([&](Shape at) {
      const Array* piece = in_.data();
      while (at[concat.axis] >= piece->shape[concat.axis]) {
        at[concat.axis] -= piece++->shape[concat.axis];
      }
      return (*piece)[at];
    });
  }

  Elements operator()(const Pad& pad) const {
    const Shape before = concrete(pad.before);
    return each([&](Shape at) {
      std::ranges::transform(at, before, at.begin(), std::minus{});
      return in_[0].holds(at) ? in_[0][at] : in_[1][{}];
    });
  }

  Elements operator()(const Gather& /*gather*/) const {
    return each([&](const Shape& at) {
      Shape from;
      for (size_t i = 1; i < in_.size(); ++i) from.push_back(in_[i][at].concrete());
      if (!in_[0].holds(from)) internal_error("an unchecked index is out of range");
      return in_[0][from];
    });
  }

  Elements operator()(const Reduce& reduce) const {
    Shape group = in_[0].shape;
    for (int axis = 0; axis < length(group); ++axis) {
      if (!reduce.axes.has(axis)) group[axis] = 1;
    }
    return each([&](const Shape& at) {
      Elements members;
      for_each_position(group, [&](Shape from) {
        std::ranges::transform(from, at, from.begin(), std::plus{});
        members.push_back(in_[0][from]);
      });
      if (is_arg(reduce.reducer)) return position_of_extreme(reduce.reducer, members);
      Accumulator accumulator(reduce.reducer, node_.type);
      for (const Scalar member : members) accumulator.add(member);
      return accumulator.total();
    });
  }

  Elements operator()(const Scatter& scatter) const {
    Elements data = *in_[0].elements;
    for_each_position(in_[2].shape, [&](const Shape& at) {
      const int64_t row = in_[1][{at[0]}].concrete();
      if (row < 0) return;
      Scalar& target = data[row * shape_[1] + at[1]];
      const Scalar update = in_[2][at];
      target = scatter.combine ? compute(*scatter.combine, node_.type, node_.type, target, update)
                               : update;
    });
    return data;
  }

  Elements operator()(const Scan& scan) const {
    const Accumulator fresh(scan.reducer, node_.type);
    std::vector<Accumulator> running(shape_[2], fresh);
    return each([&](const Shape& at) {
      if (at[1] == 0) running[at[2]] = fresh;
      running[at[2]].add(in_[0][at]);
      return running[at[2]].total();
    });
  }

  Elements operator()(const Sort& sort) const {
    std::vector<int> order;
    return each([&](const Shape& at) {
      if (at[1] == 0) {
        order = integers(0, static_cast<int>(in_[0].shape[1]));
        std::ranges::stable_sort(order, [&](int i, int j) {
          const Scalar a = in_[0][{at[0], sort.descending ? j : i}];
          const Scalar b = in_[0][{at[0], sort.descending ? i : j}];
          return holds(Op::Less, a, b) || (holds(Op::Equal, a, a) && !holds(Op::Equal, b, b));
        });
      }
      return order[at[1]];
    });
  }

  Elements operator()(const Find& /*find*/) const {
    Elements positions;
    for (int64_t i = 0; i < in_[0].shape[0]; ++i) {
      if (in_[0][{i}].concrete() != 0) positions.emplace_back(i);
    }
    positions.resize(shape_[0], 0);
    return positions;
  }

  Elements operator()(const Determinant& /*determinant*/) const {
    const int size = static_cast<int>(in_[0].shape[1]);
    return each([&](const Shape& at) {
      auto rows = map_to_vector(integers(0, size), [&](int i) {
        return map_to_vector(integers(0, size), [&](int j) {
          return real_from_bits(in_[0][{at[0], i, j}].concrete());
        });
      });
      double product = 1;
      for (int step = 0; step < size; ++step) {
        const auto leading = rows.begin() + step;
        const auto best = std::ranges::max_element(
            leading, rows.end(), {}, [&](const auto& row) { return std::abs(row[step]); });
        std::iter_swap(leading, best);
        const double pivot = (*leading)[step];
        product *= best == leading ? pivot : -pivot;
        for (int i = step + 1; i < size && pivot != 0; ++i) {
          for (int j = size - 1; j > step; --j) rows[i][j] -= rows[i][step] / pivot * (*leading)[j];
        }
      }
      return Scalar(scalar_from_real(node_.type, product));
    });
  }

  Elements operator()(const Suppress& /*suppress*/) const {
    const auto shared = [&](int64_t a, int64_t b) {
      const auto at = [&](int64_t box, int side) {
        return static_cast<float>(real_from_bits(in_[0][{box, side}].concrete()));
      };
      const auto along = [&](int axis) {
        return std::max(
            std::min(at(a, axis + 2), at(b, axis + 2)) - std::max(at(a, axis), at(b, axis)), 0.0F);
      };
      return along(0) * along(1);
    };
    Elements are_kept(shape_[0], 0);
    for (int64_t list = 0; list + 1 < in_[1].shape[0]; ++list) {
      std::vector<int64_t> kept;
      for (int64_t a = in_[1][{list}].concrete();
           a < in_[1][{list + 1}].concrete() && std::ssize(kept) < in_[3][{}].concrete(); ++a) {
        const auto suppresses = [&](int64_t b) {
          return shared(a, b) / (shared(a, a) + shared(b, b) - shared(a, b)) >
                 real_from_bits(in_[2][{}].concrete());
        };
        if (std::ranges::none_of(kept, suppresses)) are_kept[kept.emplace_back(a)] = 1;
      }
    }
    return are_kept;
  }

  Elements operator()(const MatMul& /*matmul*/) const {
    const size_t last = shape_.size() - 1;
    return each([&](const Shape& at) {
      Shape left = at;
      Shape right = at;
      const DType wide = is_float(node_.type) ? DType::Float64 : node_.type;
      Accumulator products(Reducer::Sum, node_.type);
      for (int64_t k = 0; k < in_[0].shape[last]; ++k) {
        left[last] = right[last - 1] = k;
        products.add(compute(Op::Mul, wide, wide, in_[0][left], in_[1][right]));
      }
      return products.total();
    });
  }

  Elements operator()(const GroupedMatMul& /*matmul*/) const {
    return each([&](const Shape& at) {
      const int64_t group = in_[2][{at[0], at[1]}].concrete();
      Accumulator products(Reducer::Sum, node_.type);
      for (int64_t k = 0; k < in_[0].shape[2]; ++k) {
        products.add(compute(Op::Mul, DType::Float64, DType::Float64, in_[0][{at[0], at[1], k}],
                             in_[1][{group, at[2], k}]));
      }
      return products.total();
    });
  }

  Elements operator()(const Conv& conv) const {
    const Shape before = concrete(conv.before);
    Shape filter = in_[1].shape;
    filter[0] = 1;
    const bool has_bytes = !is_float(node_.type);
    const auto number = [&](Scalar x) {
      return has_bytes ? static_cast<double>(x.concrete()) : real(x);
    };
    const double padding = has_bytes ? number(in_[2][Shape{}]) : 0;
    return each([&](const Shape& at) {
      const int64_t group = at.back() / (shape_.back() / conv.groups);
      Shape from = at;
      double total = 0;
      for_each_position(filter, [&](Shape tap) {
        tap[0] = at.back();
        for (size_t i = 0; i < before.size(); ++i) {
          from[i + 1] = at[i + 1] * conv.strides[i] + tap[i + 1] * conv.dilations[i] - before[i];
        }
        from.back() = group * filter.back() + tap.back();
        total += (in_[0].holds(from) ? number(in_[0][from]) : padding) * number(in_[1][tap]);
      });
      return has_bytes ? static_cast<int32_t>(static_cast<int64_t>(total))
                       : scalar_from_real(node_.type, total);
    });
  }

  // Attention is made by the compiler, from the primitives that define it.
  Elements operator()(const auto& /*primitive*/) const { internal_error("cannot evaluate a node"); }

 private:
  template <typename Compute>
  Elements each(Compute compute_element) const {
    Elements elements;
    elements.reserve(product_of(shape_));
    for_each_position(shape_, [&](const Shape& at) { elements.emplace_back(compute_element(at)); });
    return elements;
  }

  bool holds(Op comparison, Scalar a, Scalar b) const {
    return compute(comparison, in_[0].type, DType::Bool, a, b) != 0;
  }

  Scalar position_of_extreme(Reducer reducer, const Elements& members) const {
    const Op improves = prefers_last(reducer) ? Op::LessEqual : Op::Less;
    const bool is_max = combiner(reducer) == Op::Max;
    size_t best = 0;
    for (size_t i = 1; i < members.size(); ++i) {
      if (holds(improves, members[is_max ? best : i], members[is_max ? i : best])) best = i;
    }
    return best;
  }

  const Node& node_;
  Shape shape_;
  std::vector<Array> in_;
};

// The last states, then the stacks.
std::vector<Elements> run_loop(const Loop& loop, const Operands& operands,
                               const std::function<void(int)>& poll) {
  std::vector<Elements> results(loop.body->outputs.size());
  Elements trip(1);
  Operands inputs = concatenated({&trip}, operands);
  for (int64_t number = 0; number < loop.trips; ++number) {
    trip[0] = number;
    std::vector<Elements> outputs = evaluate(*loop.body, inputs, poll);
    for (int i = 0; i < length(outputs); ++i) {
      if (i < loop.states) {
        results[i] = std::move(outputs[i]);
        inputs[i + 1] = &results[i];
      } else {
        results[i].insert(results[i].end(), outputs[i].begin(), outputs[i].end());
      }
    }
  }
  return results;
}

}  // namespace

bool evaluates_without_guards(const Node& node, const std::vector<bool>& is_dynamic) {
  const auto is_known = [](Dim dim) { return dim.known().has_value(); };
  if (!std::ranges::all_of(dynamic_dims(node), is_known) || node.is<Attention>()) return false;
  const auto dynamic = std::ranges::count(is_dynamic, true);
  if (dynamic == 0) return true;
  if (node.is<Gather>()) return dynamic == 1 && is_dynamic[0];
  if (const auto* reduce = node.as<Reduce>()) return !is_arg(reduce->reducer);
  if (const auto* map = node.as<Map>()) return !is_check(map->op);
  return node.is<View, Reshape, Concat, Pad, Scan>();
}

Elements evaluate(const Node& node, const Operands& operands) {
  return std::visit(Evaluator(node, operands), node.primitive);
}

std::vector<Elements> evaluate(const Program& program, const Operands& inputs,
                               const std::function<void(int)>& poll) {
  const std::vector<const Node*> nodes = program.live_nodes();
  std::vector<int> uses(program.nodes.size());
  for (const Node* output : program.outputs) ++uses[output->id];
  for (const Node* node : nodes) {
    for (const Node* operand : node->operands) ++uses[operand->id];
  }

  std::vector<std::vector<Elements>> results(program.nodes.size());
  for (const Node* node : nodes) {
    const Operands operands = map_to_vector(node->operands, [&](const Node* operand) {
      return static_cast<const Elements*>(results[operand->id].data());
    });
    if (const auto* loop = node->as<Loop>()) {
      results[node->id] = run_loop(*loop, operands, [&](int /*nodes*/) { poll(0); });
    } else if (const auto* result = node->as<LoopResult>()) {
      results[node->id] = {results[node->operand(0).id][result->index]};
    } else if (const auto* input = node->as<Input>()) {
      results[node->id] = {*inputs[input->index]};
    } else {
      results[node->id].push_back(evaluate(*node, operands));
    }
    for (const Node* operand : node->operands) {
      if (--uses[operand->id] == 0) results[operand->id].clear();
    }
    poll(1);
  }
  return map_to_vector(program.outputs, [&](const Node* output) { return results[output->id][0]; });
}

Elements elements_of(const Tensor& host) {
  const Tensor dense = dense_copy(host);
  const auto* bytes = static_cast<const std::byte*>(dense.data());
  Elements elements(dense.size());
  for (Scalar& element : elements) {
    element = load_scalar(dense.dtype(), bytes);
    bytes += size_of(dense.dtype());
  }
  return elements;
}

void store_elements(std::span<const int64_t> elements, const Tensor& host) {
  auto* bytes = static_cast<std::byte*>(host.data());
  for (const int64_t element : elements) {
    store_scalar(host.dtype(), bytes, element);
    bytes += size_of(host.dtype());
  }
}

}  // namespace onnxfuse::ir
