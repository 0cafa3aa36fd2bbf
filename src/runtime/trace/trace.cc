#include "runtime/trace/trace.h"

#include "core/limits.h"
#include "runtime/trace/exports.h"
#include "runtime/trace/padding.h"
#include "runtime/trace/states.h"
#include "runtime/trace/steering.h"

namespace onnxfuse::runtime {
namespace {

using ir::Value;
using ir::Values;
using ops::Data;
using ops::Datum;

// A longer loop is run trip by trip, which keeps a CUDA graph of it from growing without bound.
constexpr int64_t kMostTripsInRegion = 4096;

/// What a lowering hands to itself in the next stage.
struct Carried {
  int64_t key;
  ops::TracedSequence tensors;
  std::optional<ops::SequenceEdit> edit;
};

/// Thrown to end the stage at a statement, which the next stage then begins with.
struct StageEnd {
  std::string why;
  std::optional<Carried> carried;
};

/// An error that already names its node.
class Located : public InputError {
 public:
  using InputError::InputError;
};

class Tracer : public ops::Host {
 public:
  Tracer(const TraceRequest& request, Trace& trace, std::set<int>& refused_states)
      : request_(request),
        script_(request.script),
        trace_(trace),
        importer_(request.store, request.read, request.history, trace.signature, root_),
        states_(request.states, refused_states, importer_),
        position_(request.start) {}

  void run() {
    std::optional<Carried> carried;
    Data results;
    try {
      advance_to(length(script_.statements));
      results = data_of(request_.outputs);
      trace_.is_last = true;
    } catch (StageEnd& end) {
      trace_.ending = std::move(end.why);
      carried = std::move(end.carried);
    }
    if (trace_.is_last && request_.mask_slot != kNoSlot) {
      const Value mask = tensor_of(request_.mask_slot);
      zero_padding(results, request_.outputs, mask, script_, request_.mask_slot);
      trace_.padding = import_padding(mask, importer_);
    }
    Exporter exporter(trace_, importer_);
    states_.hand_over(results, exporter);
    for (int i = 0; i < length(results); ++i) exporter.add(i, results[i]);
    if (carried) exporter.add(carried->key, carried->tensors).edit = carried->edit;
    for (const auto& [slot, datum] : assigned_) {
      if (!trace_.is_last && !script_.slots[slot].is_constant && is_kept(slot))
        exporter.add(slot, datum);
    }
    trace_.program = root_.finish(exporter.outputs());
    states_.check_readers(trace_.program);
    trace_.operands = importer_.operands();
    trace_.next = position_;
  }

  // What lowerings ask for.

  ir::Builder& builder() override { return *builder_; }
  ir::Dim length_of(ops::StoredSequence sequence) override {
    return importer_.length_of(sequence.key);
  }
  Values open(ops::StoredSequence sequence) override { return importer_.open(sequence.key); }

  ir::Elements read(Value value) override {
    const int origin = script_.statements[current_].origin;
    if (auto elements = evaluate_steering(value, &value.builder() == &root_, importer_, origin)) {
      ++calls_;
      return *elements;
    }
    return *evaluate_steering(carry({value})[0], true, importer_, origin);
  }

  Values carry(const Values& values) override {
    const int64_t key = carry_key(current_, calls_++);
    if (builder_ == &root_ && importer_.take(key, false)) return importer_.open(key);
    throw StageEnd{label() + " needs a value that is computed from data",
                   {{key, {.tail = values}}}};
  }

  Value element_of(ops::StoredSequence sequence, int position) override {
    return importer_.element_of(sequence.key, position);
  }

  std::optional<ops::StoredSequence> edit(
      const ops::TracedSequence& sequence,
      const std::function<ops::SequenceEdit()>& describe) override {
    if (builder_ != &root_) return std::nullopt;
    const int64_t key = carry_key(current_, calls_++);
    if (importer_.take(key, false)) return {{key}};
    throw StageEnd{label() + " works at a position that may change from run to run",
                   {{key, sequence, describe()}}};
  }

  std::optional<Value> claim_state(Value past, int axis, ir::Dim size, bool only_appends) override {
    return builder_ == &root_ ? states_.claim(past, axis, size, only_appends) : std::nullopt;
  }

  Value draw_number() override {
    // Each trip of a loop must draw afresh.
    if (builder_ != &root_) throw StageEnd{};
    if (!draw_number_) draw_number_ = std::get<Value>(*importer_.take(kDrawNumberKey, false));
    return *draw_number_;
  }

 private:
  std::string label() const { return script_.nodes[script_.statements[current_].origin].label(); }

  bool is_kept(int slot) const {
    return request_.liveness.is_live(slot, position_) ||
           (trace_.stacks_of != nullptr && contains(trace_.stacks_of->outputs, slot));
  }

  // Slots.

  Datum datum_of(int slot) {
    if (slot == kNoSlot) return {};
    if (const auto found = assigned_.find(slot); found != assigned_.end()) return found->second;
    if (const auto found = taken_.find(slot); found != taken_.end()) return found->second;
    const Slot& info = script_.slots[slot];
    if (info.is_constant && !info.weight) return lower_constant(slot);
    std::optional<Datum> datum =
        info.is_constant ? std::nullopt : importer_.take(slot, !info.is_carried);
    if (!datum && !info.weight) internal_error("a value was lost between stages");
    if (datum && std::holds_alternative<Value>(*datum))
      datum = states_.open(slot, std::get<Value>(*datum));
    return taken_[slot] = datum ? *datum : root_.constant(info.weight);
  }

  Data data_of(const Slots& slots) {
    return map_to_vector(slots, [&](int slot) { return datum_of(slot); });
  }

  void assign(const Slots& slots, const Data& data) {
    for (size_t i = 0; i < slots.size(); ++i) assigned_[slots[i]] = data[i];
  }

  Value tensor_of(int slot) {
    const Datum datum = datum_of(slot);
    const auto* value = std::get_if<Value>(&datum);
    if (value == nullptr)
      fail<InputError>("it was given an empty optional where it needs a tensor");
    return *value;
  }

  ir::Dim read_scalar(int slot, std::string_view what) {
    const Value value = tensor_of(slot);
    if (value.size() != 1)
      fail<InputError>("its {} is {}, not one element", what, value.describe());
    return read(value)[0];
  }

  // With a stack of our own, for a chain of constants may be very long.
  Datum lower_constant(int slot) {
    const auto is_pending = [&](int input) {
      return input != kNoSlot && !script_.slots[input].weight && !assigned_.contains(input);
    };
    const std::pair outer{current_, calls_};
    ir::Builder* const inner = std::exchange(builder_, &root_);
    for (Slots stack{slot}; !stack.empty();) {
      const int statement = script_.slots[stack.back()].defined_at;
      const Slots& inputs = std::get<Operate>(script_.statements[statement].action).inputs;
      const size_t depth = stack.size();
      std::ranges::copy_if(inputs, std::back_inserter(stack), is_pending);
      if (stack.size() > depth) continue;
      if (is_pending(stack.back())) {
        within(statement, [&] { lower(std::get<Operate>(script_.statements[statement].action)); });
      }
      stack.pop_back();
    }
    builder_ = inner;
    std::tie(current_, calls_) = outer;
    if (current_ >= 0) root_.set_origin(script_.statements[current_].origin);
    return assigned_[slot];
  }

  // Statements. Each gives the position of the next.

  template <typename Action>
  void within(int statement, Action action) {
    current_ = statement;
    calls_ = 0;
    root_.set_origin(script_.statements[statement].origin);
    try {
      action();
    } catch (const Located&) {
      throw;
    } catch (const InputError& error) {
      fail<Located>("{}: {}", label(), error.what());
    } catch (const UnsupportedError& error) {
      fail<UnsupportedError>("{}: {}", label(), error.what());
    }
  }

  void advance_to(int end) {
    while (position_ < end) {
      within(position_, [&] {
        position_ = std::visit([&](const auto& action) { return execute(action); },
                               script_.statements[position_].action);
      });
    }
  }

  int execute(const Operate& operate) {
    if (!operate.is_constant && request_.liveness.needs_any(operate.outputs)) lower(operate);
    return position_ + 1;
  }

  void lower(const Operate& operate) {
    const Data inputs = data_of(operate.inputs);
    const model::Node& node = script_.nodes[script_.statements[current_].origin];
    ops::OpContext op(*this, node, inputs, operate.output_types);
    Data outputs;
    try {
      outputs = operate.row->lower(op);
    } catch (const ops::Rejection&) {
      throw;
    } catch (const InputError& error) {
      std::vector<int> tensors = integers(0, length(inputs));
      std::erase_if(tensors,
                    [&](int i) { return i >= 8 || !std::holds_alternative<Value>(inputs[i]); });
      fail<InputError>("{}; it has {}", error.what(),
                       join(tensors, " and ", [&](int i) { return op.describe(i); }));
    }
    outputs.resize(operate.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      auto* value = std::get_if<Value>(&outputs[i]);
      if (value == nullptr) continue;
      if (value->rank() > limits::kRank) {
        fail<InputError>("rank {} is past the limit of {}", value->rank(), limits::kRank);
      }
      *value = promote(*value, operate.output_types[i]->element);
    }
    assign(operate.outputs, outputs);
  }

  int execute(const Branch& branch) {
    if (!request_.liveness.needs_any(branch.outputs)) return branch.end;
    return read_scalar(branch.condition, "condition") != 0 ? position_ + 1 : branch.otherwise;
  }

  int execute(const Join& join) {
    for (size_t i = 0; i < join.to.size(); ++i) {
      if (request_.liveness.needs_any({join.to[i]})) assigned_[join.to[i]] = datum_of(join.from[i]);
    }
    return join.next;
  }

  int execute(const LoopMark& mark) {
    const Loop& loop = script_.loops[mark.loop];
    if (mark.kind == LoopMark::Kind::Test) return test(loop);
    if (mark.kind == LoopMark::Kind::Repeat) {
      Data stacks = data_of(loop.stacks);
      for (size_t i = 0; i < stacks.size(); ++i) {
        std::get<ops::TracedSequence>(stacks[i]).tail.push_back(tensor_of(loop.slices[i]));
      }
      const ir::Dim counter = read_scalar(loop.counter, "counter") + 1;
      begin_trip(loop, counter, loop.next_condition, data_of(loop.next_states), stacks);
    }
    if (!request_.liveness.needs_any(loop.outputs) || trace_as_region(loop)) return loop.end();
    begin_trip(loop, 0, loop.first_condition, data_of(loop.first_states),
               Data(loop.stacks.size(), ops::TracedSequence{}));
  }

  [[noreturn]] void begin_trip(const Loop& loop, ir::Dim counter, int condition, const Data& states,
                               const Data& stacks) {
    assigned_[loop.condition] =
        condition == kNoSlot ? root_.integer(DType::Bool, 1) : datum_of(condition);
    assigned_[loop.counter] = root_.integer(DType::Int64, counter);
    assign(loop.states, states);
    assign(loop.stacks, stacks);
    position_ = loop.test();
    throw StageEnd{label() + " decides trip by trip whether to go on"};
  }

  int test(const Loop& loop) {
    const bool is_within_limit = loop.limit == kNoSlot || read_scalar(loop.counter, "counter") <
                                                              read_scalar(loop.limit, "trip count");
    if (is_within_limit && read_scalar(loop.condition, "condition") != 0) return position_ + 1;
    assign(loop.outputs, data_of(concatenated(loop.states, loop.stacks)));
    if (loop.stacks.empty() || loop.keeps_sequences) return loop.end();
    trace_.stacks_of = &loop;
    position_ = loop.end();
    throw StageEnd{label() + " has ended, and its slices are stacked"};
  }

  static bool is_true(const Datum& datum) {
    const auto* value = std::get_if<Value>(&datum);
    const auto uniform = value != nullptr ? uniform_value(value->node()) : std::nullopt;
    return uniform && known_equal(*uniform, 1);
  }

  // A loop whose trips are counted beforehand, and in which no shape changes, is one node.
  bool trace_as_region(const Loop& loop) {
    const Data firsts = data_of(loop.first_states);
    const auto is_tensor = [](const Datum& datum) { return std::holds_alternative<Value>(datum); };
    if (loop.limit == kNoSlot || loop.keeps_sequences || !std::ranges::all_of(firsts, is_tensor) ||
        (loop.first_condition != kNoSlot && read_scalar(loop.first_condition, "condition") == 0)) {
      return false;
    }
    const ir::Dim trips = read_scalar(loop.limit, "trip count");
    if (trips < 1 || trips > kMostTripsInRegion) return false;

    const auto tensors = [&](const Slots& slots) {
      return map_to_vector(slots, [&](int slot) { return tensor_of(slot); });
    };
    const Values first_states = tensors(loop.first_states);
    const auto before = std::tuple(position_, current_, calls_, builder_);
    ir::Builder& outer = *builder_;
    ir::Builder& body = bodies_.emplace_back(&outer);
    builder_ = &body;
    assigned_[loop.counter] = body.input(DType::Int64, {});
    assigned_[loop.condition] = root_.integer(DType::Bool, 1);
    for (size_t i = 0; i < first_states.size(); ++i) {
      assigned_[loop.states[i]] = body.input(first_states[i].type(), first_states[i].shape());
    }
    std::optional<Values> results;
    try {
      position_ = loop.test() + 1;
      advance_to(loop.repeat);
      const Values next_states = tensors(loop.next_states);
      const auto same_shape = [](Value a, Value b) { return a.shape() == b.shape(); };
      if ((loop.next_condition == kNoSlot || is_true(datum_of(loop.next_condition))) &&
          std::ranges::equal(first_states, next_states, same_shape)) {
        const Values slices = tensors(loop.slices);
        root_.set_origin(script_.statements[loop.enter].origin);
        results = finish_loop(outer, body, trips, first_states, next_states, slices);
      }
    } catch (const StageEnd&) {
      trace_.stacks_of = nullptr;
    }
    std::tie(position_, current_, calls_, builder_) = before;
    std::erase_if(assigned_, [&](const auto& entry) {
      const Slot& slot = script_.slots[entry.first];
      return !slot.is_constant && slot.defined_at >= loop.enter && slot.defined_at <= loop.repeat;
    });
    if (results) assign(loop.outputs, Data(results->begin(), results->end()));
    return results.has_value();
  }

  const TraceRequest& request_;
  const Script& script_;
  Trace& trace_;
  ir::Builder root_;
  std::deque<ir::Builder> bodies_;
  ir::Builder* builder_ = &root_;
  Importer importer_;
  StateTracer states_;

  std::map<int, Datum> assigned_;  // By this stage.
  std::map<int, Datum> taken_;     // From the store, or from the initializers.
  std::optional<Value> draw_number_;

  int position_;
  int current_ = -1;  // Differs from `position_` while a constant is lowered.
  int calls_ = 0;     // To `read` and `carry`, by the current statement.
};

}  // namespace

std::unique_ptr<Trace> trace_stage(const TraceRequest& request) {
  for (std::set<int> refused_states;;) {
    const size_t before = refused_states.size();
    auto trace = std::make_unique<Trace>();
    Tracer(request, *trace, refused_states).run();
    if (refused_states.size() == before) return trace;
  }
}

}  // namespace onnxfuse::runtime
