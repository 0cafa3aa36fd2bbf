#include "runtime/session/state_set.h"

#include <algorithm>

#include "core/fail.h"
#include "core/storage.h"
#include "core/util.h"

namespace onnxfuse::runtime {
namespace {

// A model's first run often takes another branch than the rest, so one miss says little.
constexpr int kMostMisses = 2;
constexpr int64_t kLeastRoom = 256;
// Above the labels of a model's named axes, and below those of a trace's sizes.
constexpr int64_t kCapacityLabel = 1 << 23;

}  // namespace

StateSet::StateSet(SessionCore& session, const StatePairs& pairs, std::optional<int64_t> capacity)
    : session_(&session),
      layouts_(std::make_shared<std::vector<StateLayout>>(map_to_vector(
          pairs, [&](const auto& pair) { return StateLayout(session, pairs, pair.first); }))),
      capacity_(capacity),
      buffers_(pairs.size()) {
  if (capacity && *capacity < 1)
    fail<InputError>("capacity is {}; use 1 or more, or leave it out", *capacity);
  for (const StateLayout& layout : layouts()) {
    if (std::ranges::count(layouts(), layout.output, &StateLayout::output) > 1)
      fail<InputError>("output {} is paired with two inputs", quote(layout.output));
  }
}

int StateSet::index_of(const std::string& input) const {
  const auto found =
      std::ranges::find(layouts(), input, [](const StateLayout& each) { return each.input->name; });
  if (found == layouts().end()) fail<InputError>("{} is not the input of a state", quote(input));
  return static_cast<int>(found - layouts().begin());
}

int64_t StateSet::length() const { return std::ranges::max(buffers_, {}, &Buffer::filled).filled; }

bool StateSet::can_truncate() const { return std::ranges::all_of(layouts(), &StateLayout::grows); }

void StateSet::truncate(int64_t kept) {
  if (kept < 0 || kept > length())
    fail<InputError>("cannot truncate to {}, for the state's length is {}", kept, length());
  if (kept == 0) return reset();
  if (kept < length() && !can_truncate()) {
    fail<InputError>(
        "cannot truncate to {}, for the state {} has no axis of positions; reset it instead", kept,
        quote(std::ranges::find_if_not(layouts(), &StateLayout::grows)->input->name));
  }
  for (Buffer& buffer : buffers_) buffer.filled = std::min(buffer.filled, kept);
}

void StateSet::reset() { std::ranges::fill(buffers_, Buffer{}); }

std::optional<Tensor> StateSet::view(int index) const {
  const auto& [memory, filled, misses] = buffers_[index];
  if (!memory || !layouts()[index].grows()) return memory;
  return Storage::slice(*memory, layouts()[index].growing_axis, 0, filled);
}

void StateSet::adopt(int index, const Tensor& memory, std::optional<int64_t> filled) {
  const StateLayout& layout = layouts()[index];
  buffers_[index].memory = memory.to(session_->backend().device());
  buffers_[index].filled =
      layout.grows() ? filled.value_or(memory.shape().at(layout.growing_axis)) : 0;
}

int64_t StateSet::room_for(int64_t length) const {
  return std::min(round_up(length + length / 2 + 1, kLeastRoom),
                  std::max(length, capacity_.value_or(INT64_MAX)));
}

void StateSet::begin(const Feeds& feeds) {
  std::optional<int64_t> batch;
  std::map<std::string, int64_t> named;
  for (const ValueInfo& input : session_->script().inputs) {
    const auto fed = feeds.find(input.name);
    if (fed == feeds.end() || fed->second.rank() == 0) continue;
    const Shape& shape = fed->second.shape();
    batch = batch.value_or(shape[0]);
    for (size_t axis = 0; input.shape && axis < std::min(shape.size(), input.shape->size()); ++axis)
      named.emplace((*input.shape)[axis].name, shape[axis]);
  }
  named.erase("");
  for (int i = 0; i < std::ssize(buffers_); ++i) {
    const StateLayout& layout = layouts()[i];
    if (buffers_[i].memory) continue;
    const auto own = layout.batch_axis ? named.find((*layout.input->shape)[*layout.batch_axis].name)
                                       : named.end();
    adopt(i, layout.first_value(own != named.end() ? own->second : batch.value_or(1), named));
  }
}

void StateSet::reserve(int index, int64_t length, std::optional<Stream> stream) {
  const int axis = layouts()[index].growing_axis;
  const auto& [memory, filled, misses] = buffers_[index];
  Shape shape = memory->shape();
  if (!layouts()[index].grows() || misses >= kMostMisses || shape[axis] >= length) return;
  shape[axis] = room_for(length);
  const backend::RunRequest request{stream};
  const std::unique_ptr<backend::Run> run = session_->backend().begin_run(request);
  const Tensor larger = run->zeros(memory->dtype(), shape);
  run->copy_view(Storage::slice(*memory, axis, 0, filled), Storage::slice(larger, axis, 0, filled));
  adopt(index, larger, filled);
}

RunArguments StateSet::arguments(const Feeds& feeds, const RunOptions& options) const {
  RunArguments arguments = session_->checker().arguments(feeds, options);
  const int first_output = static_cast<int>(options.output_names.size() - buffers_.size());
  for (int i = 0; i < std::ssize(buffers_); ++i) {
    if (!layouts()[i].grows()) continue;
    std::shared_ptr<const Hint>& declared = arguments.store.at(layouts()[i].slot).hint;
    Hint whole = *declared;
    const int64_t label = std::exchange(whole.sizes[layouts()[i].growing_axis], kCapacityLabel);
    declared = std::make_shared<Hint>(std::move(whole));
    arguments.store[length_key(first_output + i)] = {
        Tensor::wrap(DType::Bool, {buffers_[i].filled, 0}, nullptr),
        std::make_shared<Hint>(Hint{{label, Hint::kStatic}})};
  }
  return arguments;
}

void StateSet::commit(std::span<const Value> presents) {
  for (int i = 0; i < std::ssize(buffers_); ++i) {
    const StateLayout& layout = layouts()[i];
    const auto* present = std::get_if<Tensor>(&presents[i]);
    if (present == nullptr || present->rank() != buffers_[i].memory->rank())
      fail<InputError>("output {} does not have the rank of input {}", quote(layout.output),
                       quote(layout.input->name));
    if (layout.grows() && capacity_ && present->shape()[layout.growing_axis] > *capacity_) {
      fail<InputError>(
          "the state is full: {} would have {} positions, past the capacity of {}; truncate or "
          "reset it",
          quote(layout.input->name), present->shape()[layout.growing_axis], *capacity_);
    }
  }
  for (int i = 0; i < std::ssize(buffers_); ++i) {
    const auto& present = std::get<Tensor>(presents[i]);
    auto& [memory, filled, misses] = buffers_[i];
    const int axis = layouts()[i].growing_axis;
    if (layouts()[i].grows()) filled = present.shape()[axis];
    if (present.data() == memory->data()) {
      misses = 0;
      ++in_place_updates_;
      continue;
    }
    if (layouts()[i].grows() && filled <= memory->shape()[axis]) ++misses;
    memory = present;
  }
}

std::vector<Tensor> StateSet::run(Feeds feeds, RunOptions options, int64_t expected) {
  const bool to_host = !options.keep_on_device.value_or(
      options.stream || !options.outputs.empty() ||
      std::ranges::any_of(feeds, [](const auto& feed) { return !feed.second.device().is_cpu(); }));
  const size_t wanted = options.output_names.size();
  for (const StateLayout& layout : layouts()) {
    if (feeds.contains(layout.input->name))
      fail<InputError>("input {} is a state; set it instead of feeding it",
                       quote(layout.input->name));
    if (contains(options.output_names, layout.output) || options.outputs.contains(layout.output))
      fail<InputError>("output {} is a state; get it instead of asking for it",
                       quote(layout.output));
  }

  // A first run that is refused must not settle the batch.
  const std::vector<Buffer> before = buffers_.front().memory ? std::vector<Buffer>() : buffers_;
  std::vector<Value> results;
  try {
    begin(feeds);
    std::vector<StatePair> pairs;
    for (int i = 0; const StateLayout& layout : layouts()) {
      with_faults_named(session_->script(), [&] {
        reserve(i, std::min(expected, capacity_.value_or(expected)), options.stream);
      });
      feeds.emplace(layout.input->name, *buffers_[i++].memory);
      pairs.push_back(
          {layout.slot, static_cast<int>(options.output_names.size()), layout.growing_axis});
      options.output_names.push_back(layout.output);
    }
    options.keep_on_device = true;
    results = session_->run(arguments(feeds, options), std::move(pairs));
    if (to_host) session_->synchronize();
    commit(std::span(results).subspan(wanted));
  } catch (...) {
    if (!before.empty()) buffers_ = before;
    throw;
  }
  results.resize(wanted);
  return map_to_vector(tensors_of(std::move(results)), [&](const Tensor& result) {
    return to_host ? result.to(Device::cpu()) : result;
  });
}

}  // namespace onnxfuse::runtime
