#include "runtime/session/session_state.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "compiler/compile.h"
#include "runtime/session/explain.h"
#include "runtime/session/implementations.h"

namespace onnxfuse::runtime {
namespace {

constexpr int kMostThreads = 1024;

Options checked(Options options) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail<InputError>("threads is {}; use 1 to {}, or leave it out", options.threads, kMostThreads);
  }
  if (options.precision && !is_half(*options.precision)) {
    fail<InputError>("precision is {}; use float16 or bfloat16", name_of(*options.precision));
  }
  if (options.weights && options.weights != DType::Int8 && options.weights != DType::Int4) {
    fail<InputError>("weights is {}; use int8 or int4", name_of(*options.weights));
  }
  if (!options.warn) {
    options.warn = [](const std::string& message) {
      fmt::print(stderr, "onnxfuse: {}\n", message);
    };
  }
  return options;
}

std::unique_ptr<backend::Backend> make_backend(const Options& options) {
  if (options.device == "auto") {
    const std::optional<int> gpu = backend::cuda::first_usable_gpu(options.warn);
    return gpu ? backend::cuda::make_backend(*gpu, options) : backend::cpu::make_backend(options);
  }
  const Device device =
      options.device == "reference" ? Device::cpu() : Device::parse(options.device);
  return device.is_cpu() ? backend::cpu::make_backend(options)
                         : backend::cuda::make_backend(device.index, options);
}

// Constants are folded on the CPU whatever the device: their inputs are on the host, and nothing
// has to be compiled for it.
std::vector<Tensor> evaluate_constants(const ir::Program& program, int threads) {
  const auto cpu = backend::cpu::make_backend({.threads = threads});
  compiler::Constants unfolded;
  const auto plan = std::make_shared<compiler::Plan>(compile(program, cpu->target(), unfolded));
  const ir::Sizes sizes;
  std::vector<Tensor> outputs;
  std::vector<backend::Address> externals(plan->inputs);
  for (const ir::Node* output : program.outputs) {
    outputs.push_back(Tensor::empty(output->type, sizes(output->shape)));
    externals.push_back({static_cast<std::byte*>(outputs.back().data())});
  }
  const std::vector alignments(externals.size(), backend::Binder::kAlignment);
  const backend::RunRequest request;
  cpu->begin_run(request)->execute(
      std::make_shared<backend::Binding>(*cpu, std::make_shared<backend::Executable>(plan), sizes,
                                         alignments),
      externals, nullptr);
  return outputs;
}

}  // namespace

SessionState::SessionState(const model::Model& model, const Options& options)
    : options_(checked(options)),
      script_(model),
      backend_(make_backend(options_)),
      constants_([threads = options.threads](const ir::Program& program) {
        return evaluate_constants(program, threads);
      }),
      engine_{script_, *backend_, constants_, options.device == "reference",
              forced_implementations()},
      checker_(script_, backend_->device(), backend_->device().is_cpu() && !engine_.uses_reference),
      all_outputs_(std::make_shared<StageTable>(script_, script_.output_slots)) {}

std::shared_ptr<StageTable> SessionState::stages_for(const std::vector<std::string>& output_names) {
  if (output_names.empty()) return all_outputs_;
  const Slots slots = checker_.output_slots(output_names);
  if (slots == script_.output_slots) return all_outputs_;
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<StageTable>* found = stage_tables_.find(slots);
  return found != nullptr
             ? *found
             : stage_tables_.insert(slots, std::make_shared<StageTable>(script_, slots));
}

std::unique_ptr<backend::Backend> SessionState::stand_in(std::string_view device) const {
  if (device.starts_with("sm_")) return backend::cuda::make_describer(device, options_);
  const Device chosen = device.empty() ? backend_->device() : Device::parse(device);
  if (!chosen.is_cpu()) return backend::cuda::make_describer(chosen.index, options_);
  return backend_->device().is_cpu() ? nullptr : backend::cpu::make_backend(options_);
}

Explanation SessionState::explain(const ValueFeeds& feeds, std::string_view device) {
  const std::unique_ptr<backend::Backend> other = stand_in(device);
  const RunOptions options;
  return runtime::explain(engine_, other ? *other : *backend_, checker_.arguments(feeds, options));
}

std::vector<Listing> SessionState::explain_ir(const ValueFeeds& feeds, std::string_view device,
                                              std::string_view after) {
  const std::unique_ptr<backend::Backend> other = stand_in(device);
  const RunOptions options;
  return runtime::explain_ir(engine_, other ? *other : *backend_,
                             checker_.arguments(feeds, options), after);
}

void SessionState::watch(const ValueFeeds& feeds, const RunOptions& options,
                         const Observer& observer) {
  RunArguments arguments = checker_.arguments(feeds, options);
  arguments.observer = &observer;
  run_stages(engine_, *all_outputs_, std::move(arguments));
}

void SessionState::synchronize() const {
  with_faults_named(script_, [&] { backend_->synchronize(); });
}

Stats SessionState::stats() const {
  const Counters& counters = engine_.counters;
  Stats stats{.runs = counters.runs,
              .traces = counters.traces,
              .bindings = counters.bindings,
              .cache_hits = counters.cache_hits};
  backend_->add_to(stats);
  all_outputs_->add_to(stats);
  const std::scoped_lock lock(mutex_);
  for (const auto& [slots, stages] : stage_tables_.entries()) stages->add_to(stats);
  return stats;
}

}  // namespace onnxfuse::runtime
