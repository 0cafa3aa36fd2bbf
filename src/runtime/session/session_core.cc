#include "runtime/session/session_core.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "compiler/compile.h"
#include "runtime/session/explain.h"
#include "runtime/session/implementations.h"
#include "runtime/session/sharing.h"
#include "runtime/session/token_tables.h"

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
  if (options.memory_limit && *options.memory_limit < 1)
    fail<InputError>("memory_limit is {}; give a positive number of bytes", *options.memory_limit);
  options.warn = [warn = options.warn, log = options.log](const std::string& message) {
    if (log) log(LogLevel::Warning, message);
    if (warn) warn(message);
    if (!log && !warn) fmt::print(stderr, "onnxfuse: {}\n", message);
  };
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

std::vector<Tensor> tensors_of(std::vector<Value> results) {
  std::vector<Tensor> tensors;
  tensors.reserve(results.size());
  for (Value& value : results) {
    if (!std::holds_alternative<Tensor>(value)) {
      fail<InputError>("result {} is a sequence or an empty optional; call run_values",
                       tensors.size());
    }
    tensors.push_back(std::get<Tensor>(std::move(value)));
  }
  return tensors;
}

SessionCore::SessionCore(const model::Model& model, const Options& options)
    : options_(checked(options)),
      script_(model),
      backend_(make_backend(options_)),
      constants_([threads = options.threads](
                     const ir::Program& program) { return evaluate_constants(program, threads); },
                 folded_constants_on(backend_->device())),
      engine_{script_,
              *backend_,
              constants_,
              options.device == "reference",
              forced_implementations(),
              find_mask(script_, options.skip_padding),
              {options.log}},
      checker_(script_, backend_->device(), backend_->device().is_cpu() && !engine_.uses_reference,
               engine_.mask_slot),
      all_outputs_(std::make_shared<StageTable>(script_, script_.output_slots)) {
  const int64_t shared_bytes = share_weights(script_, backend_->device());
  log()(LogLevel::Info, "loaded a model of {} nodes on {}{}", script_.model_nodes,
        backend_->device().name(),
        shared_bytes > 0 ? fmt::format(", sharing {} bytes of weights", shared_bytes) : "");
}

std::shared_ptr<StageTable> SessionCore::stages_for(const std::vector<std::string>& output_names,
                                                    std::vector<StatePair> states) {
  if (output_names.empty() && states.empty()) return all_outputs_;
  const std::pair key{checker_.output_slots(output_names), std::move(states)};
  if (key.first == script_.output_slots && key.second.empty()) return all_outputs_;
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<StageTable>* found = stage_tables_.find(key);
  return found != nullptr ? *found
                          : stage_tables_.insert(
                                key, std::make_shared<StageTable>(script_, key.first, key.second));
}

std::vector<Value> SessionCore::run(RunArguments arguments, std::vector<StatePair> states) {
  if (!states.empty() && engine_.mask_slot != kNoSlot)
    fail<InputError>("a session with skip_padding cannot carry state; open another without it");
  const std::shared_ptr<StageTable> stages =
      stages_for(arguments.options.output_names, std::move(states));
  return run_stages(engine_, *stages, std::move(arguments));
}

std::optional<std::vector<Shape>> SessionCore::foresee_shapes(const Feeds& feeds,
                                                              const RunOptions& options) {
  return runtime::foresee_shapes(engine_, *stages_for(options.output_names, {}),
                                 checker_.arguments(feeds, options));
}

std::unique_ptr<backend::Backend> SessionCore::stand_in(std::string_view device) const {
  if (device.starts_with("sm_")) return backend::cuda::make_describer(device, options_);
  const Device chosen = device.empty() ? backend_->device() : Device::parse(device);
  if (!chosen.is_cpu()) return backend::cuda::make_describer(chosen.index, options_);
  return backend_->device().is_cpu() ? nullptr : backend::cpu::make_backend(options_);
}

Explanation SessionCore::explain(const ValueFeeds& feeds, std::string_view device) {
  const std::unique_ptr<backend::Backend> other = stand_in(device);
  const RunOptions options;
  return runtime::explain(engine_, other ? *other : *backend_, checker_.arguments(feeds, options));
}

std::vector<Listing> SessionCore::explain_ir(const ValueFeeds& feeds, std::string_view device,
                                             std::string_view after) {
  const std::unique_ptr<backend::Backend> other = stand_in(device);
  const RunOptions options;
  return runtime::explain_ir(engine_, other ? *other : *backend_,
                             checker_.arguments(feeds, options), after);
}

void SessionCore::watch(const ValueFeeds& feeds, const RunOptions& options,
                        const Observer& observer) {
  RunArguments arguments = checker_.arguments(feeds, options);
  arguments.observer = &observer;
  run_stages(engine_, *all_outputs_, std::move(arguments));
}

void SessionCore::synchronize() const {
  with_faults_named(script_, [&] { backend_->synchronize(); });
}

void SessionCore::check_faults() const {
  with_faults_named(script_, [&] { backend_->check_faults(); });
}

Stats SessionCore::stats() const {
  const Counters& counters = engine_.counters;
  Stats stats{.runs = counters.runs,
              .traces = counters.traces,
              .bindings = counters.bindings,
              .cache_hits = counters.cache_hits,
              .skipped_tokens = counters.skipped_tokens};
  backend_->add_to(stats);
  all_outputs_->add_to(stats);
  const std::scoped_lock lock(mutex_);
  for (const auto& [slots, stages] : stage_tables_.entries()) stages->add_to(stats);
  return stats;
}

}  // namespace onnxfuse::runtime
