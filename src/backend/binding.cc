#include "backend/binding.h"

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

LaunchPtr bind_step(Backend& backend, const compiler::Step& step, const Binder& binder) {
  if (const auto* call = std::get_if<Call>(&step.work); call != nullptr && call->body) {
    return bind_loop(backend, *call, binder);
  }
  return std::visit(
      [&](const auto& work) {
        return is_idle(work, binder.sizes()) ? nullptr : backend.bind(work, binder);
      },
      step.work);
}

}  // namespace

Executable::Executable(std::shared_ptr<const compiler::Plan> plan)
    : plan_(std::move(plan)),
      arena_(*plan_),
      steps_(map_to_vector(plan_->steps, [](const compiler::Step& step) {
        return StepState{step.dynamic_dims(), step.buffers()};
      })) {}

Binding::Binding(Backend& backend, std::shared_ptr<Executable> executable, const ir::Sizes& sizes,
                 std::span<const int> alignments)
    : executable_(std::move(executable)), weight_addresses_(plan().buffers.size()) {
  auto [offsets, bytes] = executable_->arena_.lay_out(sizes);
  offsets_ = std::move(offsets);
  intermediate_bytes_ = bytes;

  const std::scoped_lock lock(executable_->mutex_);
  std::vector<LaunchPtr> fresh;
  std::vector<std::pair<size_t, Shape>> fresh_keys;
  for (size_t index = 0; index < plan().steps.size(); ++index) {
    const compiler::Step& step = plan().steps[index];
    Executable::StepState& state = executable_->steps_[index];
    const Binder binder(plan(), sizes, alignments, state.used_buffers, state.memo);
    Shape key = sizes(state.dims);
    for (const int buffer : state.buffers) key.push_back(binder.alignment({buffer}));
    if (state.key != key) {
      state.key.reset();
      state.used_buffers.clear();
      state.launch = fresh.emplace_back(bind_step(backend, step, binder));
      fresh_keys.emplace_back(index, std::move(key));
    }
    launches_.push_back(state.launch);
    for (const int buffer : state.used_buffers) {
      const WeightPtr& weight = plan().buffers[buffer].weight;
      if (!weight || weight_addresses_[buffer].pointer != nullptr) continue;
      weight_addresses_[buffer] = {
          static_cast<std::byte*>(weights_.emplace_back(backend.resident(weight)).data())};
    }
  }
  backend.prepare(fresh);
  for (auto& [index, key] : fresh_keys) executable_->steps_[index].key = std::move(key);
  for (const LaunchPtr& launch : launches_) {
    if (!launch) continue;
    scratch_bytes_ = std::max(
        scratch_bytes_, round_up(launch->scratch_bytes(), compiler::ArenaPlanner::kAlignment));
    launch_count_ += launch->launch_count();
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
  const Frame frame{addresses, arena + intermediate_bytes_, queue};
  for (const LaunchPtr& launch : launches_) {
    if (launch) launch->run(frame);
    if (is_outermost) queue.end_step();
  }
}

}  // namespace onnxfuse::backend
