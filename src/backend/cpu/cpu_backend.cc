#include "backend/cpu/cpu_backend.h"

#include <hwy/targets.h>

#include <chrono>
#include <cstring>

#include "backend/binding.h"
#include "backend/cpu/launches.h"
#include "backend/cpu/simd/routines.h"
#include "backend/cpu/table.h"
#include "backend/cpu/tile/kernel_launch.h"
#include "backend/host_pool.h"
#include "core/fail.h"
#include "core/storage.h"
#include "core/util.h"
#include "platform/busy_threads.h"
#include "platform/cores.h"
#include "platform/mutex.h"

namespace onnxfuse::backend::cpu {
namespace {

// ONNXFUSE_SIMD caps the instruction set, so that one machine can test them all.
void cap_instruction_set() {
  static std::once_flag once;
  std::call_once(once, [] {
    const char* cap = std::getenv("ONNXFUSE_SIMD");
    if (cap == nullptr) return;
    const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
    const auto named = std::ranges::find(targets, std::string_view(cap), hwy::TargetName);
    if (named == targets.end()) {
      fail<InputError>("ONNXFUSE_SIMD is {}; on this processor use one of {}", quote(cap),
                       join(targets, ", ", hwy::TargetName));
    }
    hwy::DisableTargets(*named - 1);
  });
}

struct Arena {
  MemoryBudget::Charge charge;
  std::shared_ptr<std::byte> memory;
  int64_t bytes = 0;
};

class CpuQueue : public Queue {
 public:
  CpuQueue(const Poll& poll, std::vector<double>* seconds)
      : Queue(poll), seconds_(seconds), last_(seconds ? Clock::now() : Clock::time_point()) {}

  void end_step() override {
    Queue::end_step();
    if (seconds_ == nullptr) return;
    const Clock::time_point start = std::exchange(last_, Clock::now());
    seconds_->push_back(std::chrono::duration<double>(last_ - start).count());
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::vector<double>* seconds_;
  Clock::time_point last_;
};

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(const Options& options)
      : pool_(options.threads > 0 ? options.threads : available_cores()),
        precision_(options.precision),
        weight_type_(options.weights),
        budget_(options.memory_limit, [this] { drop_idle_memory(); }) {}

  Device device() const override { return Device::cpu(); }
  const Table& table() const override { return table_; }

  compiler::Target target() const override {
    return {.implementations = rules_of(table_),
            .takes_determinants = true,
            .precision = precision_,
            .weights = weight_type_};
  }

  LaunchPtr bind(const Kernel& kernel, const Binder& binder) override {
    return bind_kernel(kernel, binder, pool_);
  }

  LaunchPtr bind(const Call& call, const Binder& binder) override {
    return std::visit(
        Overloaded{[&](const ir::Scatter&) { return bind_scatter(call, binder, pool_); },
                   [&](const ir::Scan&) { return bind_scan(call, binder, pool_); },
                   [&](const ir::Sort&) { return bind_sort(call, binder, pool_); },
                   [&](const ir::Find&) { return bind_find(call, binder, pool_); },
                   [&](const ir::Determinant&) { return bind_determinant(call, binder, pool_); },
                   [&](const ir::Suppress&) { return bind_suppress(call, binder, pool_); },
                   [](const auto&) -> LaunchPtr { internal_error("not a call"); }},
        call.primitive);
  }

  void prepare(std::span<const LaunchPtr> /*launches*/) override { prune_weights(); }

  // Only the size is kept, so that the elements can still be retired once they are packed.
  Tensor resident(const WeightPtr& weight) override {
    Tensor tensor = weight->tensor();
    plain_.get(weight, device().name(), weight->bytes(), [&] {
      return std::make_shared<Tensor>(Tensor::wrap(tensor.dtype(), tensor.shape(), tensor.data()));
    });
    return tensor;
  }

  std::unique_ptr<Run> begin_run(const RunRequest& request) override {
    if (request.stream) fail<InputError>("a stream was given, but the session runs on the CPU");
    return std::make_unique<CpuRun>(*this, request);
  }

  void release_memory() override {
    prune_weights();
    drop_idle_memory();
  }

  void add_to(Stats& stats) const override {
    stats.weight_bytes += packed_.bytes() + plain_.bytes();
    stats.pool_bytes += results_.idle_bytes();
    const std::scoped_lock lock(mutex_);
    for (const Arena& arena : idle_arenas_) stats.workspace_bytes += arena.bytes;
  }

 private:
  class CpuRun : public Run {
   public:
    CpuRun(CpuBackend& backend, const RunRequest& request) : backend_(backend), request_(request) {}

    ~CpuRun() override {
      if (arena_.bytes == 0) return;
      const std::scoped_lock lock(backend_.mutex_);
      backend_.idle_arenas_.push_back(std::move(arena_));
    }

    Tensor allocate(DType type, Shape shape) override {
      return backend_.results_.allocate(type, std::move(shape), result_bytes_);
    }

    Tensor admit(const Tensor& tensor) override { return tensor; }
    Tensor fetch(const Tensor& tensor) override { return tensor; }

    void copy(const Tensor& from, const Tensor& to, int64_t offset) override {
      std::copy_n(static_cast<const std::byte*>(from.data()), from.bytes(),
                  static_cast<std::byte*>(to.data()) + offset);
    }

    void execute(const std::shared_ptr<const Binding>& binding, std::span<const Address> externals,
                 StepTimes* times) override {
      result_bytes_.end_stage();
      reserve(binding->arena_bytes());
      CpuQueue queue(request_.poll, times != nullptr ? &times->seconds : nullptr);
      binding->run(externals, {arena_.memory.get()}, queue);
    }

    void finish(std::span<Tensor> /*results*/, bool /*to_host*/) override {}

   private:
    void reserve(int64_t bytes) {
      if (arena_.bytes == 0 && bytes > 0) {
        const std::scoped_lock lock(backend_.mutex_);
        if (!backend_.idle_arenas_.empty()) {
          arena_ = std::move(backend_.idle_arenas_.back());
          backend_.idle_arenas_.pop_back();
        }
      }
      if (arena_.bytes >= bytes) return;
      // A little to spare, so that sizes that grow by steps seldom need a new arena.
      arena_ = {};
      bytes += bytes / 16;
      arena_ = {backend_.budget_.charge(bytes, "an arena"), allocate_host(bytes), bytes};
    }

    CpuBackend& backend_;
    const RunRequest& request_;
    Arena arena_;
    RunBytes result_bytes_;
    BusyThread busy_;
  };

  void prune_weights() {
    packed_.prune();
    plain_.prune();
  }

  void drop_idle_memory() {
    results_.clear();
    const std::scoped_lock lock(mutex_);
    idle_arenas_.clear();
  }

  ThreadPool pool_;
  std::optional<DType> precision_;
  std::optional<DType> weight_type_;
  MemoryBudget budget_;
  PackedWeights packed_{budget_};
  Table table_ = make_table(pool_, packed_);
  WeightCache<std::string> plain_{budget_};
  HostPool results_{budget_};

  mutable Mutex mutex_;
  std::vector<Arena> idle_arenas_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Options& options) {
  cap_instruction_set();
  return std::make_unique<CpuBackend>(options);
}

std::string describe_processor() {
  cap_instruction_set();
  return fmt::format("{} cores, {}", available_cores(), instruction_set());
}

}  // namespace onnxfuse::backend::cpu
