#include "backend/cuda/runtime/run.h"

#include "backend/cuda/driver/quarantine.h"
#include "backend/cuda/driver/transfer.h"
#include "backend/cuda/runtime/timing.h"
#include "core/fail.h"
#include "core/storage.h"
#include "ir/builder.h"

namespace onnxfuse::backend::cuda {
namespace {

// A graph of more launches than this takes longer to build than it would ever save.
constexpr int64_t kMostGraphLaunches = 20'000;

// No value that was known while tracing is larger.
constexpr size_t kSmallBytes = ir::Builder::kLiteralLimit * sizeof(int64_t);

class GpuRun : public Run {
 public:
  GpuRun(Resources& resources, const RunRequest& request, CUstream stream)
      : current_(resources.gpu), resources_(resources), request_(request), stream_(stream) {}

  void copy(const Tensor& from, const Tensor& to, int64_t offset) override {
    copy_async(static_cast<std::byte*>(to.data()) + offset, admit(from).data(), from.bytes(),
               stream_);
  }

  Tensor zeros(DType type, Shape shape) override {
    Tensor tensor = allocate(type, std::move(shape));
    if (tensor.size() > 0)
      check(driver().cuMemsetD8Async(to_handle(tensor.data()), 0, tensor.bytes(), stream_),
            "clearing memory");
    return tensor;
  }

  void copy_view(const Tensor& from, const Tensor& to) override {
    copy_view_async(admit(from), admit(to), stream_);
  }

 protected:
  void keep(const std::shared_ptr<const void>& owner) {
    if (owner) intern(owners_, owner);
  }

  DeviceBlock new_block(int64_t bytes, CUstream stream) const {
    return {resources_.gpu, bytes, stream, resources_.budget.charge(bytes, "an input or a result")};
  }

  OnGpu current_;
  Resources& resources_;
  const RunRequest& request_;
  CUstream stream_;
  std::unique_ptr<Workspace> workspace_;
  Owners owners_;
};

class QueuedRun : public GpuRun {
 public:
  QueuedRun(Resources& resources, const RunRequest& request, CUstream stream)
      : GpuRun(resources, request, stream), done_(std::make_shared<Event>(resources.gpu, stream)) {
    if (request.stream) Quarantine::of(resources.gpu).meet(stream);
    workspace_ = resources.lease(*done_);
    workspace_->begin(done_);
  }

  ~QueuedRun() override {
    done_->record();
    resources_.retire(std::move(workspace_), done_, std::move(owners_));
    if (inputs_read_) inputs_read_->wait();
  }

  Tensor allocate(DType type, Shape shape) override {
    const int64_t bytes = size_class(checked_size(shape) * static_cast<int64_t>(size_of(type)));
    // We cannot wait for a run on another stream that has not yet been queued to its end.
    const auto can_follow = [&](const DeviceBlock& block) {
      return std::ranges::all_of(
          block.users, [&](const EventPtr& user) { return user == done_ || user->is_recorded(); });
    };
    std::optional<DeviceBlock> block =
        resources_.device_pool->take(bytes, device_bytes_.add(bytes), can_follow);
    if (!block) block = fresh_block(bytes);
    for (const EventPtr& user : block->users) user->order(*done_);
    block->users.clear();
    return make_tensor(std::move(*block), resources_.device_pool, done_, type, std::move(shape));
  }

  Tensor admit(const Tensor& tensor) override {
    if (tensor.device().is_cpu()) return uploaded(tensor);
    if (!share_with(tensor, done_)) keep(Storage::owner_of(tensor));
    return tensor;
  }

  Tensor fetch(const Tensor& tensor) override {
    Tensor host = read_back(admit(tensor), stream_);
    if (workspace_->has_fault()) workspace_->throw_fault();
    return host;
  }

  void execute(const std::shared_ptr<const Binding>& binding, std::span<const Address> externals,
               StepTimes* times) override {
    device_bytes_.end_stage();
    keep(binding);
    const Address arena =
        with_room([&] { return workspace_->arena(binding->arena_bytes(), stream_, done_); });
    if (times != nullptr) {
      TimingQueue queue(resources_.gpu, stream_, workspace_->control(), request_.poll, *times);
      binding->run(externals, arena, queue);
      queue.collect();
    } else if (Replay* replay = binding->launch_count() <= kMostGraphLaunches
                                    ? workspace_->replay_of(binding, externals)
                                    : nullptr) {
      replay->launch(stream_, externals);
      ++resources_.graph_replays;
    } else {
      GpuQueue queue(resources_.gpu, stream_, workspace_->control(), request_.poll);
      binding->run(externals, arena, queue);
    }
    stage_uploads_.clear();
  }

  void finish(std::span<Tensor> results, bool to_host) override {
    if (!to_host) return;
    RunBytes host_bytes;
    for (Tensor& result : results) {
      const Tensor host =
          request_.lane != nullptr
              ? request_.lane->stage(result.dtype(), result.shape())
              : resources_.host_pool.allocate(result.dtype(), result.shape(), host_bytes);
      copy_async(host.data(), result.data(), host.bytes(), stream_);
      result = host;
    }
    check(driver().cuStreamSynchronize(stream_), "running on the GPU");
    owners_.clear();
    if (workspace_->has_fault()) workspace_->throw_fault();
  }

 private:
  DeviceBlock fresh_block(int64_t bytes) {
    Quarantine& quarantine = Quarantine::of(resources_.gpu);
    if (quarantine.is_full()) quarantine.clear();
    return with_room([&] { return new_block(bytes, stream_); });
  }

  template <typename Allocate>
  std::invoke_result_t<Allocate> with_room(Allocate allocate) {
    try {
      return allocate();
    } catch (const OutOfMemoryError&) {
      resources_.device_pool->clear();
      check(driver().cuStreamSynchronize(stream_), "running on the GPU");
      return allocate();
    }
  }

  // A feed is uploaded once, however many stages read it. The small values that stages leave on the
  // host, such as a loop's counter, are new each time.
  Tensor uploaded(const Tensor& host) {
    const bool is_small = host.bytes() <= kSmallBytes;
    const auto is_same = [&](const auto& entry) {
      return entry.first.data() == host.data() && entry.first.bytes() == host.bytes();
    };
    if (const auto known = std::ranges::find_if(uploads_, is_same); known != uploads_.end())
      return known->second;
    Tensor device = allocate(host.dtype(), host.shape());
    copy_async(device.data(), host.data(), host.bytes(), stream_);
    if (is_read_in_place(host.data())) {
      inputs_read_ = std::make_shared<Event>(resources_.gpu, stream_);
      inputs_read_->record();
    }
    if (is_small) {
      stage_uploads_.push_back(device);
    } else {
      uploads_.emplace_back(host, device);
    }
    return device;
  }

  EventPtr done_;
  /// After the last copy from pinned memory, which the caller may reuse once the run returns.
  EventPtr inputs_read_;
  RunBytes device_bytes_;
  std::vector<std::pair<Tensor, Tensor>> uploads_;
  std::vector<Tensor> stage_uploads_;
};

/// Everything that it touches stays alive and in place as long as the caller's graph does.
class CapturedRun : public GpuRun {
 public:
  CapturedRun(Resources& resources, const RunRequest& request, CUstream stream)
      : GpuRun(resources, request, stream) {
    workspace_ = resources.lease_for_capture();
    capture_ = resources.lease_capture(stream);
  }

  ~CapturedRun() override {
    capture_->mark_end();
    capture_->workspaces.push_back(std::move(workspace_));
    std::ranges::move(owners_, std::back_inserter(capture_->owners));
    resources_.retire(std::move(capture_));
  }

  bool is_captured() const override { return true; }

  // Outside of the graph, and from what the warm run left in the pool if possible.
  Tensor allocate(DType type, Shape shape) override {
    const int64_t bytes = size_class(checked_size(shape) * static_cast<int64_t>(size_of(type)));
    std::optional<DeviceBlock> block =
        resources_.device_pool->take(bytes, 0, [](const DeviceBlock& idle) {
          return std::ranges::all_of(idle.users, &Event::has_passed);
        });
    if (!block) block = aside([&](CUstream own) { return new_block(bytes, own); });
    return admit(make_tensor(std::move(*block), {}, nullptr, type, std::move(shape)));
  }

  Tensor admit(const Tensor& tensor) override {
    if (!tensor.device().is_cpu()) {
      tensor.use_on(std::bit_cast<Stream>(stream_));
      keep(Storage::owner_of(tensor));
      return tensor;
    }
    if (tensor.bytes() > kSmallBytes) {
      fail<InputError>(
          "a {} input is on the host, where a CUDA graph cannot follow it; move it to the GPU",
          tensor.describe());
    }
    return admit(upload(tensor, resources_.gpu.index()));
  }

  Tensor fetch(const Tensor& tensor) override {
    fail<InputError>(
        "a {} tensor would have to be read while the stream is being captured; make it contiguous",
        tensor.describe());
  }

  void expect_equal(const Tensor& device, const Tensor& host, int origin) override {
    const FunctionPtr function = resources_.steering_check();
    keep(function);
    const auto width = static_cast<int64_t>(size_of(host.dtype()));
    const std::array buffers{Address{static_cast<std::byte*>(admit(device).data())}};
    GpuQueue queue(resources_.gpu, stream_, workspace_->control(), request_.poll);
    for (int64_t element = 0; element < host.size(); ++element) {
      // The two have the same strides.
      int64_t offset = 0;
      for (int64_t axis = host.rank() - 1, rest = element; axis >= 0;
           rest /= host.shape()[axis--]) {
        offset += rest % host.shape()[axis] * host.strides()[axis] * width;
      }
      uint64_t expected = 0;
      std::memcpy(&expected, static_cast<std::byte*>(host.data()) + offset, width);
      Arguments arguments;
      arguments.add_control();
      arguments.add(origin);
      arguments.add(Place{0, offset});
      arguments.add(expected);
      arguments.add(width);
      queue.launch(*function, {1, 1}, arguments, {buffers, {}, queue});
    }
  }

  void execute(const std::shared_ptr<const Binding>& binding, std::span<const Address> externals,
               StepTimes* /*times*/) override {
    keep(binding);
    // Earlier stages are already in the graph, so a larger arena needs a workspace of its own.
    if (!workspace_->fits(binding->arena_bytes())) {
      if (has_executed_)
        capture_->workspaces.push_back(std::exchange(workspace_, resources_.lease_for_capture()));
      aside([&](CUstream own) { return workspace_->arena(binding->arena_bytes(), own, nullptr); });
    }
    GpuQueue queue(resources_.gpu, stream_, workspace_->control(), request_.poll);
    binding->run(externals, workspace_->arena(0, nullptr, nullptr), queue);
    has_executed_ = true;
  }

  void finish(std::span<Tensor> /*results*/, bool to_host) override {
    if (to_host)
      fail<InputError>("results cannot come to the host while the stream is being captured");
  }

 private:
  template <typename Action>
  std::invoke_result_t<Action, CUstream> aside(Action action) {
    auto result = action(resources_.stream.get());
    check(driver().cuStreamSynchronize(resources_.stream.get()), "allocating GPU memory");
    return result;
  }

  std::shared_ptr<Capture> capture_;
  bool has_executed_ = false;
};

}  // namespace

std::unique_ptr<Run> begin_run(Resources& resources, const RunRequest& request) {
  const OnGpu current(resources.gpu);
  CUstream stream = request.stream ? to_handle(*request.stream) : resources.stream.get();
  if (!is_capturing(stream)) return std::make_unique<QueuedRun>(resources, request, stream);
  if (stream == resources.stream.get()) {
    fail<InputError>(
        "the inputs come from a stream that is being captured; pass that stream to run()");
  }
  return std::make_unique<CapturedRun>(resources, request, stream);
}

}  // namespace onnxfuse::backend::cuda
