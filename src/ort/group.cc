#include "ort/group.h"

#include <set>

#include "backend/cuda/cuda_backend.h"
#include "core/storage.h"
#include "onnxfuse/provider.h"
#include "ort/host_threads.h"
#include "ort/read_graph.h"
#include "ort/termination.h"
#include "platform/mutex.h"

namespace onnxfuse::ort {
namespace {

std::atomic<int64_t> run_count = 0;
Mutex open_mutex;
std::set<const Group*> open_groups;

model::Model read_group(Ort::ConstGraph graph, Ort::ConstNode fused) {
  model::Model model =
      GraphReader(graph, true).read(graph.GetNodes(), fused.GetInputs(), fused.GetOutputs());
  // ONNX Runtime checks the model's own inputs, and tolerates wrong shapes on all other values.
  model.has_exact_shapes = false;
  return model;
}

}  // namespace

Group::Group(Ort::ConstGraph graph, Ort::ConstNode fused, const Options& options)
    : OrtNodeComputeInfo{kApiVersion}, session_(read_group(graph, fused), options) {
  run_options_.keep_on_device = true;
  run_options_.poll = check_termination;
  if (!session_.backend().device().is_cpu()) run_options_.stream = Stream{};
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return guarded([&] { static_cast<Group*>(self)->compute(Ort::KernelContext(context)); });
  };
  const std::scoped_lock lock(open_mutex);
  open_groups.insert(this);
}

Group::~Group() {
  const std::scoped_lock lock(open_mutex);
  open_groups.erase(this);
}

void Group::compute(Ort::KernelContext context) {
  const Device device = session_.backend().device();
  std::optional<HostThreads> threads;
  if (session_.options().threads == 0) threads.emplace(context);
  Feeds feeds;
  for (const ValueInfo& input : session_.script().inputs)
    feeds.emplace(input.name, view_of(context.GetInput(feeds.size()), device));

  // A caller may bind an output to an input's memory. Unless that is its past, it is computed
  // apart, and copied.
  std::map<size_t, void*> overwritten;
  const auto provide = [&](size_t index, DType type, const Shape& shape) -> std::optional<Tensor> {
    Tensor output = Tensor::wrap(type, shape,
                                 context.GetOutput(index, shape).GetTensorMutableRawData(), device);
    const std::span pasts = session_.script().pasts_of(session_.script().output_slots[index]);
    const auto is_in_the_way = [&](const auto& feed) {
      return overlap(feed.second, output) &&
             !(coincide(feed.second, output) &&
               contains(pasts, session_.checker().input_slot(feed.first)));
    };
    if (std::ranges::none_of(feeds, is_in_the_way)) return output;
    overwritten[index] = output.data();
    return std::nullopt;
  };
  const std::vector<Value> results = session_.run(feeds, run_options_, std::cref(provide));
  for (const auto& [index, memory] : overwritten) {
    const auto& result = std::get<Tensor>(results[index]);
    if (device.is_cpu()) {
      std::memcpy(memory, result.data(), result.bytes());
    } else {
      backend::cuda::copy_in_order(device.index, memory, result.data(), result.bytes(), true);
    }
  }
  ++run_count;
}

}  // namespace onnxfuse::ort

namespace onnxfuse {

ProviderStats provider_stats() {
  const std::scoped_lock lock(ort::open_mutex);
  ProviderStats stats{ort::run_count, std::ssize(ort::open_groups)};
  for (const ort::Group* group : ort::open_groups) {
    stats.nodes_held += group->session().script().model_nodes;
    stats.graph_replays += group->session().stats().graph_replays;
  }
  return stats;
}

}  // namespace onnxfuse
