#include "backend/binding.h"

#include <map>

#include "backend/loop.h"
#include "core/fail.h"
#include "core/limits.h"
#include "core/util.h"

namespace onnxfuse::backend {
namespace {

using Home = compiler::Buffer::Home;

// A kernel may visit more positions than any tensor has, as when it sums over a broadcast.
constexpr double kMostPositions = 16.0 * limits::kElements;

bool is_idle(const Kernel& kernel, const ir::Sizes& sizes) {
  double positions = 1;
  for (const auto [extent, is_reduced] : kernel.axes) {
    if (sizes(extent) == 0 && !is_reduced) return true;
    positions *= static_cast<double>(std::max<int64_t>(sizes(extent), 1));
  }
  if (positions > kMostPositions) {
    fail<InputError>("a kernel would visit {:.3g} elements, past the limit of 2^44", positions);
  }
  return false;
}

bool is_idle(const Call& call, const ir::Sizes& sizes) {
  return std::ranges::all_of(
      call.outputs, [&](const Region& output) { return contains(sizes(output.shape), 0); });
}

LaunchPtr bind_step(Backend& backend, const compiler::Step& step, const Binder& binder,
                    bool is_rehearsal) {
  if (const auto* kernel = std::get_if<Kernel>(&step.work))
    return is_idle(*kernel, binder.sizes()) ? nullptr : backend.bind(*kernel, binder);
  const Call& call = std::get<Call>(step.work);
  if (call.body) return is_rehearsal ? nullptr : bind_loop(backend, call, binder);
  if (is_idle(call, binder.sizes())) return nullptr;
  for (const TableRow& row : backend.table()) {
    if (row.rules.name == compiler::implementation_of(call.primitive))
      return row.bind(call, binder);
  }
  return backend.bind(call, binder);
}

}  // namespace

Executable::Executable(std::shared_ptr<const compiler::Plan> plan)
    : plan_(std::move(plan)), arena_(*plan_) {
  std::map<std::vector<int64_t>, int> firsts;
  for (const compiler::Step& step : plan_->steps) {
    int twin = length(steps_);
    if (const auto* kernel = std::get_if<Kernel>(&step.work))
      twin = firsts.try_emplace(fingerprint(*kernel), twin).first->second;
    steps_.push_back({step.dynamic_dims(), step.buffers(), twin});
  }
}

std::vector<LaunchPtr> Executable::rehearse(Backend& backend, const ir::Sizes& sizes,
                                            std::span<const int> alignments) {
  return bind_steps(backend, sizes, alignments, true);
}

// A step has a key only once its launch is prepared, so a failure leaves nothing half made.
std::vector<LaunchPtr> Executable::bind_steps(Backend& backend, const ir::Sizes& sizes,
                                              std::span<const int> alignments, bool is_rehearsal) {
  std::vector<LaunchPtr> fresh;
  std::vector<Shape> keys(steps_.size());
  for (int index = 0; index < length(steps_); ++index) {
    StepState& state = steps_[index];
    const Binder binder(plan(), sizes, alignments, state.used_buffers, state.memo);
    Shape& key = keys[index];
    key.reserve(state.dims.size() + state.buffers.size());
    for (const ir::Dim dim : state.dims) key.push_back(sizes(dim));
    for (const int buffer : state.buffers) key.push_back(binder.alignment({buffer}));
    if (state.key == key) continue;
    state.key.reset();
    state.used_buffers.clear();
    state.is_borrowed = state.twin != index && keys[state.twin] == key;
    state.launch =
        state.is_borrowed
            ? steps_[state.twin].launch
            : fresh.emplace_back(bind_step(backend, plan().steps[index], binder, is_rehearsal));
  }
  if (!is_rehearsal) backend.prepare(fresh);
  for (size_t index = 0; index < steps_.size(); ++index) steps_[index].key = std::move(keys[index]);
  return fresh;
}

Binding::Binding(Backend& backend, std::shared_ptr<Executable> executable, const ir::Sizes& sizes,
                 std::span<const int> alignments)
    : executable_(std::move(executable)), weight_addresses_(plan().buffers.size()) {
  auto [offsets, bytes] = executable_->arena_.lay_out(sizes);
  offsets_ = std::move(offsets);
  intermediate_bytes_ = bytes;

  const std::scoped_lock lock(executable_->mutex_);
  executable_->bind_steps(backend, sizes, alignments, false);
  for (const Executable::StepState& state : executable_->steps_) {
    launches_.push_back(state.launch);
    is_borrowed_.push_back(state.is_borrowed);
    if (!state.launch) continue;
    for (const int buffer : state.is_borrowed ? state.buffers : state.used_buffers) {
      const WeightPtr& weight = plan().buffers[buffer].weight;
      if (!weight || weight_addresses_[buffer].pointer != nullptr) continue;
      weight_addresses_[buffer] = {
          static_cast<std::byte*>(weights_.emplace_back(backend.resident(weight)).data())};
    }
    scratch_bytes_ = std::max(scratch_bytes_, round_up(state.launch->scratch_bytes(),
                                                       compiler::ArenaPlanner::kAlignment));
    launch_count_ += state.launch->launch_count();
  }
}

void Binding::run(std::span<const Address> externals, Address arena, Queue& queue,
                  bool is_outermost) const {
  std::vector<Address> addresses = weight_addresses_;
  for (size_t index = 0; index < addresses.size(); ++index) {
    const compiler::Buffer& buffer = plan().buffers[index];
    if (buffer.home == Home::Arena) addresses[index] = arena + offsets_[index];
    if (buffer.home == Home::Input) addresses[index] = externals[buffer.index];
    if (buffer.home == Home::Output) addresses[index] = externals[plan().inputs + buffer.index];
  }
  std::vector<Address> renamed(contains(is_borrowed_, true) ? addresses.size() : 0);
  const std::vector<Executable::StepState>& states = executable_->steps_;
  for (size_t index = 0; index < launches_.size(); ++index) {
    const std::vector<int>& own = states[index].buffers;
    for (size_t i = 0; is_borrowed_[index] && i < own.size(); ++i)
      renamed[states[states[index].twin].buffers[i]] = addresses[own[i]];
    if (launches_[index])
      launches_[index]->run(
          {is_borrowed_[index] ? renamed : addresses, arena + intermediate_bytes_, queue});
    is_outermost ? queue.end_step() : queue.end_inner_step();
  }
}

}  // namespace onnxfuse::backend
