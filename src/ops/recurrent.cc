// RNN, GRU and LSTM. The inputs of all steps are projected at once, and the rest is one loop.

#include <map>

#include "ops/activation.h"
#include "ops/operator.h"
#include "ops/quantization.h"

namespace onnxfuse::ops {
namespace {

using Activation = std::function<Value(Value)>;

std::vector<Activation> read_activations(OpContext& op, std::vector<std::string> names) {
  const size_t count = names.size();
  if (const auto* given = op.node().attribute<std::vector<std::string>>("activations"))
    names = *given;
  if (names.size() < count) op.reject("it needs {} activations, not {}", count, names.size());
  // Each list has an entry only for the activations that take one.
  std::map<std::string_view, size_t> taken;
  const auto parameter = [&](std::string_view list, std::optional<double> fallback) {
    const auto* values = op.node().attribute<std::vector<float>>(list);
    return fallback && values != nullptr && taken[list] < values->size() ? (*values)[taken[list]++]
                                                                         : fallback.value_or(0);
  };
  return map_to_vector(names, [&](const std::string& name) -> Activation {
    const ActivationKind kind = activation_named(op, name);
    return
        [apply = kind.apply, alpha = parameter("activation_alpha", kind.alpha),
         beta = parameter("activation_beta", kind.beta)](Value x) { return apply(x, alpha, beta); };
  });
}

/// A matrix of one direction: W or R.
struct Projection {
  Value weights;  // [gates * hidden, depth].

  /// For bytes, which then multiply rows that are quantised by their range. One for each column.
  std::optional<Value> scales;
  std::optional<Value> zero_points;

  Value apply(Value rows, Dim first, Dim count) const {
    const auto some = [&](Value x) { return slice(x, 0, first, count); };
    const Value matrix = transpose(some(weights), {1, 0});
    if (!scales) return widen(matmul(promote(rows, weights.type()), matrix));
    const auto [codes, scale, zero_point] = quantize_by_range(rows);
    return scaled_matmul(codes, scale, zero_point, matrix, some(*scales), some(*zero_points));
  }
};

/// What one step of one direction works with. Values are in float32 or float64.
struct Step {
  OpContext& op;
  int direction;
  Dim hidden;
  std::span<const Activation> activations;
  Projection weights;
  Value input;  // Projected, with its bias.
  Value bias;   // Of the recurrence.

  Value gate(Value gates, int number) const {
    return slice(gates, gates.rank() - 1, hidden * number, hidden);
  }

  /// `state` times the weights of `count` gates from `first`, with their bias.
  Value recur(Value state, int first, int count) const {
    return weights.apply(state, hidden * first, hidden * count) +
           slice(bias, 0, hidden * first, hidden * count);
  }

  Value activate(int which, Value x) const {
    const double bound = op.real("clip", 0);
    return activations[which](op.has("clip") ? clamp(x, -bound, bound) : x);
  }
};

Values plain_step(const Step& step, const Values& states) {
  return {step.activate(0, step.input + step.recur(states[0], 0, 1))};
}

Values gru_step(const Step& step, const Values& states) {
  const bool resets_last = step.op.flag("linear_before_reset");
  const Value recurred = step.recur(states[0], 0, resets_last ? 3 : 2);
  const auto gate = [&](int number) {
    return step.activate(0, step.gate(step.input, number) + step.gate(recurred, number));
  };
  const Value memory =
      resets_last ? gate(1) * step.gate(recurred, 2) : step.recur(gate(1) * states[0], 2, 1);
  return {(1 - gate(0)) * step.activate(1, step.gate(step.input, 2) + memory) +
          gate(0) * states[0]};
}

Values lstm_step(const Step& step, const Values& states) {
  OpContext& op = step.op;
  const Value recurred = step.recur(states[0], 0, 4);
  const auto total = [&](int number) {
    return step.gate(step.input, number) + step.gate(recurred, number);
  };
  const auto gate = [&](int number, Value cell) {
    if (!op.has_input(7)) return step.activate(0, total(number));
    const Value peepholes =
        pick(widen(op.input_shaped(7, {op.input(1).size(0), 3 * step.hidden})), 0, step.direction);
    return step.activate(0, total(number) + step.gate(peepholes, number) * cell);
  };
  const Value admit = gate(0, states[1]);
  const Value retain = op.flag("input_forget") ? 1 - admit : gate(2, states[1]);
  const Value cell = retain * states[1] + admit * step.activate(1, total(3));
  return {gate(1, cell) * step.activations[2](cell), cell};
}

struct Cell {
  int gates;
  int states;
  std::vector<std::string> activations;
  Values (*step)(const Step&, const Values&);
};

class Recurrence {
 public:
  Recurrence(OpContext& op, Cell cell) : op_(op), cell_(std::move(cell)) {}

  Data run() const {
    const std::vector<std::string>& names = cell_.activations;
    const std::vector<Activation> activations =
        read_activations(op_, directions_ == 2 ? concatenated(names, names) : names);
    std::vector<Values> outputs(1 + cell_.states);
    for (int direction = 0; direction < directions_; ++direction) {
      const Values results =
          run_direction(direction, std::span(activations).subspan(direction * names.size()));
      outputs[0].push_back(is_batch_first_ ? move_axis(results.back(), 1, 0) : results.back());
      for (int state = 0; state < cell_.states; ++state)
        outputs[1 + state].push_back(results[state]);
    }
    return map_to_vector(outputs, [&](const Values& parts) -> Datum {
      return stack(parts, parts[0].rank() - (is_batch_first_ ? 1 : 2));
    });
  }

 private:
  Value first_state(int number, int direction) const {
    if (!op_.has_input(5 + number))
      return full(op_.builder(), widen(x_).type(), {batch_, hidden_}, 0);
    const Dims shape =
        is_batch_first_ ? Dims{batch_, directions_, hidden_} : Dims{directions_, batch_, hidden_};
    return pick(widen(op_.input_shaped(5 + number, shape)), is_batch_first_ ? 1 : 0, direction);
  }

  Projection projection(int index, int direction, Dim depth) const {
    const Dim width = hidden_ * cell_.gates;
    if (!is_quantized_)
      return {pick(op_.input_shaped(index, {directions_, width, depth}), 0, direction)};
    const auto per_column = [&](int parameter) {
      const Value all =
          reshape(op_.input(parameter), {directions_, op_.input(parameter).size() / directions_});
      return broadcast_to(pick(all, 0, direction), {width});
    };
    return {
        transpose(pick(op_.input_shaped(index, {directions_, depth, width}), 0, direction), {1, 0}),
        per_column(6 + 2 * index), per_column(7 + 2 * index)};
  }

  // The last states, and then the first of them at every step.
  Values run_direction(int direction, std::span<const Activation> activations) const {
    const Dim width = hidden_ * cell_.gates;
    const Value biases =
        op_.has_input(3) ? widen(pick(op_.input_shaped(3, {directions_, 2 * width}), 0, direction))
                         : full(op_.builder(), widen(x_).type(), {2 * width}, -0.0);
    const Value projected =
        projection(1, direction, x_.size(2)).apply(x_, 0, width) + slice(biases, 0, 0, width);
    const Values firsts = map_to_vector(integers(0, cell_.states),
                                        [&](int number) { return first_state(number, direction); });
    if (steps_ == 0)
      return concatenated(firsts, {full(op_.builder(), projected.type(), {0, batch_, hidden_}, 0)});

    const bool is_backwards = direction == 1 || op_.text("direction", "") == "reverse";
    Values results = loop(op_.builder(), steps_, firsts, [&](Value trip, const Values& states) {
      const Value time = is_backwards ? (steps_ - 1) - trip : trip;
      Values next =
          cell_.step({op_, direction, hidden_, activations, projection(2, direction, hidden_),
                      take(projected, time, 0), slice(biases, 0, width, width)},
                     states);
      next.push_back(next[0]);
      if (!op_.has_input(4)) return next;
      const Value is_live =
          time < unsqueeze(cast(op_.input_shaped(4, {batch_}), DType::Int64), {1});
      for (int i = 0; i < length(next); ++i)
        next[i] = where(is_live, next[i], i < cell_.states ? states[i] : full_like(next[i], 0));
      return next;
    });
    if (is_backwards) results.back() = reverse(results.back(), 0);
    return results;
  }

  OpContext& op_;
  Cell cell_;
  bool is_batch_first_ = op_.flag("layout");
  bool is_quantized_ = !is_float(op_.input(1).type());
  int directions_ = op_.text("direction", "") == "bidirectional" ? 2 : 1;
  Value x_ = move_axis(op_.input(0, 3), is_batch_first_ ? 1 : 0, 0);
  Dim steps_ = x_.size(0);
  Dim batch_ = x_.size(1);
  Dim hidden_ = op_.has("hidden_size") ? Dim(op_.positive("hidden_size"))
                                       : op_.input(2, 3).size(is_quantized_ ? 1 : 2);
};

Data rnn(OpContext& op) { return Recurrence(op, {1, 1, {"tanh"}, plain_step}).run(); }
Data gru(OpContext& op) { return Recurrence(op, {3, 1, {"sigmoid", "tanh"}, gru_step}).run(); }
Data lstm(OpContext& op) {
  return Recurrence(op, {4, 2, {"sigmoid", "tanh", "tanh"}, lstm_step}).run();
}

}  // namespace

#define RECURRENT                                                                  \
  "activation_alpha:floats activation_beta:floats activations:strings clip:float " \
  "direction:forward|reverse|bidirectional hidden_size:int layout:int"

Table recurrent_operators() {
  return {
      {"RNN", 7, "T, T, T, T?, int32?, T? -> T?, T?", {kFloats}, RECURRENT, rnn},
      {"GRU",
       7,
       "T, T, T, T?, int32?, T? -> T?, T?",
       {kFloats},
       RECURRENT " linear_before_reset:int",
       gru},
      {"LSTM",
       7,
       "T, T, T, T?, int32?, T?, T?, T? -> T?, T?, T?",
       {kFloats},
       RECURRENT " input_forget:int",
       lstm},
      {"com.microsoft.DynamicQuantizeLSTM",
       1,
       "T, U, U, T?, int32?, T?, T?, T?, T, U, T, U -> T?, T?, T?",
       {DType::Float32, kBytes},
       RECURRENT " input_forget:int",
       lstm},
  };
}

}  // namespace onnxfuse::ops
