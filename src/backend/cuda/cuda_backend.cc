#include "backend/cuda/cuda_backend.h"

#include <fstream>

#include "backend/cuda/codegen/kernel_launch.h"
#include "backend/cuda/codegen/schedule.h"
#include "backend/cuda/driver/quarantine.h"
#include "backend/cuda/launches.h"
#include "backend/cuda/libraries/rows.h"
#include "backend/cuda/runtime/nvrtc.h"
#include "backend/cuda/runtime/run.h"
#include "backend/cuda/table.h"
#include "backend/weight_cache.h"
#include "core/fail.h"

namespace onnxfuse::backend::cuda {
namespace {

/// Binds steps, which needs no GPU.
class Describer : public Backend {
 public:
  Describer(int index, GpuTraits traits, const Options& options)
      : index_(index),
        traits_(std::move(traits)),
        precision_(options.precision),
        weight_type_(options.weights),
        setting_{traits_, functions_, options.tf32, options.memory_limit} {}

  Device device() const override { return Device::cuda(index_); }

  const Table& table() const override { return table_; }

  compiler::Target target() const override {
    return {.implementations = rules_of(table_),
            .steps_are_costly = true,
            .scatters_in_parallel = true,
            .scatters_in_kernels = true,
            .divides_slowly = true,
            .reads_short_runs_slowly = true,
            .longest_crossed_reduction = kLongestCrossedReduction,
            .precision = precision_,
            .weights = weight_type_};
  }

  LaunchPtr bind(const Kernel& kernel, const Binder& binder) override {
    return bind_kernel(kernel, binder, setting_);
  }

  LaunchPtr bind(const Call& call, const Binder& binder) override {
    return std::visit(
        Overloaded{[&](const ir::Scatter&) { return bind_scatter(call, binder, setting_); },
                   [&](const ir::Scan&) { return bind_scan(call, binder, setting_); },
                   [&](const ir::Sort&) { return bind_sort(call, binder, setting_); },
                   [&](const ir::Find&) { return bind_find(call, binder, setting_); },
                   [&](const ir::Suppress&) { return bind_suppress(call, binder, setting_); },
                   [](const auto&) -> LaunchPtr { internal_error("not a call"); }},
        call.primitive);
  }

  Tensor resident(const WeightPtr& weight) override { return Tensor::empty(weight->dtype(), {0}); }
  std::unique_ptr<Run> begin_run(const RunRequest& /*request*/) override {
    internal_error("no GPU");
  }
  void release_memory() override {}
  void add_to(Stats& /*stats*/) const override {}

 protected:
  FunctionCache& functions() { return functions_; }
  const FunctionCache& functions() const { return functions_; }

 private:
  int index_;
  GpuTraits traits_;
  std::optional<DType> precision_;
  std::optional<DType> weight_type_;
  FunctionCache functions_;
  Setting setting_;
  Table table_ = make_table(setting_);
};

class CudaBackend : public Describer {
 public:
  CudaBackend(const Gpu& gpu, const Options& options)
      : Describer(gpu.index(), gpu.traits(), options),
        gpu_(gpu),
        resources_(std::in_place, gpu, functions(), options.memory_limit),
        weights_(resources_->budget) {}

  ~CudaBackend() override {
    const OnGpu current(gpu_);
    resources_.reset();
    weights_.clear();
    Quarantine::of(gpu_).clear();
    gpu_.trim();
  }

  Stream stream() const override { return std::bit_cast<Stream>(resources_->stream.get()); }

  Lane make_lane() const override {
    const OnGpu current(gpu_);
    return Lane([&gpu = gpu_](size_t bytes) { return allocate_pinned(gpu, bytes); },
                make_stream(gpu_));
  }

  void prepare(std::span<const LaunchPtr> launches) override {
    const OnGpu current(gpu_);
    weights_.prune();
    std::vector<Function*> needed;
    for (const LaunchPtr& launch : launches) {
      auto* own = dynamic_cast<GpuLaunch*>(launch.get());
      if (own == nullptr) continue;
      own->prepare(gpu_);
      needed = concatenated(std::move(needed), own->functions());
    }
    functions().load(gpu_, std::move(needed));
  }

  bool compiles_kernels() const override { return true; }

  bool compile_ahead(const Launch& launch) override {
    const auto* own = dynamic_cast<const GpuLaunch*>(&launch);
    return own != nullptr &&
           std::ranges::count_if(own->functions(), [&](Function* function) {
             return functions().build_ahead(*function, gpu_.traits().architecture);
           }) > 0;
  }

  Tensor resident(const WeightPtr& weight) override {
    return weights_.get(weight, device().name(), weight->bytes(), [&] {
      auto copy = std::make_shared<const Tensor>(upload(weight->tensor(), gpu_.index()));
      weight->retire([copy] { return download(*copy); });
      return copy;
    });
  }

  std::unique_ptr<Run> begin_run(const RunRequest& request) override {
    return cuda::begin_run(*resources_, request);
  }

  void synchronize() override {
    const OnGpu current(gpu_);
    resources_->synchronize();
  }

  void check_faults() override {
    const OnGpu current(gpu_);
    resources_->collect();
  }

  void release_memory() override {
    const OnGpu current(gpu_);
    weights_.prune();
    resources_->release_memory();
  }

  void add_to(Stats& stats) const override {
    functions().add_to(stats);
    resources_->add_to(stats);
    stats.weight_bytes += weights_.bytes();
  }

 private:
  const Gpu& gpu_;
  std::optional<Resources> resources_;
  WeightCache<std::string> weights_;
};

template <typename Describe>
Component probe(std::string name, Describe describe) {
  try {
    return {name, true, describe()};
  } catch (const DeviceError& error) {
    return {name, false, error.what()};
  }
}

// Even without a driver, the system can tell whether there is a GPU to be had.
bool has_nvidia_display_device() {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/sys/bus/pci/devices", error)) {
    std::string vendor;
    std::string kind;
    std::ifstream(entry.path() / "vendor") >> vendor;
    std::ifstream(entry.path() / "class") >> kind;
    if (vendor == "0x10de" && kind.starts_with("0x03")) return true;
  }
  return std::filesystem::exists("/dev/nvidiactl", error);
}

}  // namespace

std::unique_ptr<Backend> make_backend(int index, const Options& options) {
  const Gpu& gpu = Gpu::get(index);
  nvrtc_version();
  return std::make_unique<CudaBackend>(gpu, options);
}

std::unique_ptr<Backend> make_describer(int index, const Options& options) {
  GpuTraits traits;
  probe("", [&] { return (traits = traits_of(index)).name; });
  return std::make_unique<Describer>(index, traits, options);
}

std::unique_ptr<Backend> make_describer(std::string_view architecture, const Options& options) {
  return std::make_unique<Describer>(0, GpuTraits::typical_of(architecture), options);
}

std::shared_ptr<void> make_current(int index) { return std::make_shared<OnGpu>(Gpu::get(index)); }

std::vector<Component> devices() {
  int count = 0;
  const Component any = probe("cuda", [&] { return std::to_string(count = gpu_count()); });
  if (!any.available) return {any};
  return map_to_vector(integers(0, count), [](int index) {
    return probe(Device::cuda(index).name(), [&] {
      const GpuTraits gpu = traits_of(index);
      nvrtc_version();
      return fmt::format("{}, compute capability {:.1f}, {} multiprocessors, {:.0f} GiB", gpu.name,
                         gpu.architecture / 10.0, gpu.multiprocessors,
                         static_cast<double>(gpu.memory_bytes) / (1 << 30));
    });
  });
}

std::optional<int> first_usable_gpu(const std::function<void(const std::string&)>& warn) {
  const std::vector<Component> gpus = devices();
  const auto usable = std::ranges::find_if(gpus, &Component::available);
  if (usable != gpus.end()) return static_cast<int>(usable - gpus.begin());
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const bool is_hidden = visible != nullptr && (*visible == '\0' || *visible == '-');
  if (!gpus.empty() && !is_hidden && has_nvidia_display_device()) {
    warn("running on the CPU, for the GPU cannot be used: " + gpus[0].detail);
  }
  return std::nullopt;
}

std::vector<Implementation> implementations() {
  GpuTraits traits;
  probe("", [&] { return (traits = traits_of(0)).name; });
  std::vector<Implementation> rows = rules_of(Describer(0, traits, {}).table());
  // A session opens the library only for a convolution that wants it.
  std::ranges::find(rows, "cudnn", &Implementation::name)->is_available = has_cudnn();
  return rows;
}

std::vector<Component> libraries() {
  return {probe("NVRTC", nvrtc_version), probe("cuBLASLt", cublas_version),
          probe("cuDNN", cudnn_version)};
}

void check_source(const std::string& source, std::string_view architecture) {
  DeviceCode{source}.build(DiskCache(cache_folder()),
                           GpuTraits::typical_of(architecture).architecture);
}

}  // namespace onnxfuse::backend::cuda
