#include "backend/cuda/runtime/function.h"

#include <future>

#include "backend/cuda/runtime/nvrtc.h"
#include "core/util.h"
#include "platform/background.h"
#include "platform/cores.h"

namespace onnxfuse::backend::cuda {

bool DeviceCode::claim() {
  State expected = State::New;
  return state.compare_exchange_strong(expected, State::Claimed);
}

void DeviceCode::build(const DiskCache& disk, int architecture) {
  const std::scoped_lock lock(building);
  if (is_built()) return;
  const Digest key = cubin_key(source, architecture);
  if (std::optional<std::string> stored = disk.read(key)) {
    cubin = std::move(*stored);
    state = State::Read;
    return;
  }
  cubin = compile_cubin(source, architecture);
  state = State::Compiled;
  disk.write(key, cubin);
  // Listing the folder takes a while, so a process does it only now and then.
  static std::atomic<int> writes = 0;
  if (writes++ % 256 == 0) disk.trim();
}

void Function::load(const Gpu& gpu) {
  const std::scoped_lock lock(code_->building);
  CUmodule module = nullptr;
  CUfunction handle = nullptr;
  check(driver().cuModuleLoadData(&module, code_->cubin.data()), "loading a kernel");
  module_ = own(gpu, module, driver().cuModuleUnload);
  check(driver().cuModuleEnumerateFunctions(&handle, 1, module), "loading a kernel");
  check(driver().cuFuncLoad(handle), "loading a kernel");
  if (shared_bytes_ > 0) {
    check(driver().cuFuncSetAttribute(handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      shared_bytes_),
          "reserving shared memory");
  }
  std::string().swap(code_->cubin);
  handle_.store(handle, std::memory_order_release);
}

FunctionPtr FunctionCache::get(std::string source, int shared_bytes) {
  const Digest key = Digest::of(source);
  const std::scoped_lock lock(mutex_);
  if (FunctionPtr known = functions_[key].lock()) return known;
  auto function = std::make_shared<Function>(std::move(source), shared_bytes);
  functions_[key] = function;
  std::erase_if(functions_, [](const auto& entry) { return entry.second.expired(); });
  return function;
}

void FunctionCache::build_in_parallel(const std::vector<Function*>& functions, int architecture) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < functions.size(); i = next++) {
      DeviceCode& code = *functions[i]->code_;
      code.build(disk_, architecture);
      ++(code.state == DeviceCode::State::Read ? disk_hits_ : compilations_);
    }
  };
  std::vector<std::future<void>> helpers;
  for (int left = std::min(length(functions), available_cores()); left > 1; --left) {
    // Deferred if its thread cannot start, and by then there is nothing left for it to do.
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

bool FunctionCache::build_ahead(Function& function, int architecture) {
  if (!function.code_->claim()) return false;
  run_in_background([weak = std::weak_ptr(function.code_), disk = disk_, architecture] {
    if (const auto code = weak.lock()) code->build(disk, architecture);
  });
  return true;
}

void FunctionCache::load(const Gpu& gpu, std::vector<Function*> functions) {
  std::erase_if(functions, std::mem_fn(&Function::handle));
  if (functions.empty()) return;
  const std::scoped_lock lock(loading_);
  std::erase_if(functions, std::mem_fn(&Function::handle));
  std::ranges::sort(functions);
  functions.erase(std::unique(functions.begin(), functions.end()), functions.end());

  std::vector<Function*> unbuilt = functions;
  std::erase_if(unbuilt, [](const Function* function) { return function->code_->is_built(); });
  // So that no thread of the background spends itself in waiting for these.
  for (const Function* function : unbuilt) function->code_->claim();
  build_in_parallel(unbuilt, gpu.traits().architecture);
  const OnGpu current(gpu);
  for (Function* function : functions) function->load(gpu);
}

void FunctionCache::add_to(Stats& stats) const {
  stats.compilations += compilations_;
  stats.disk_cache_hits += disk_hits_;
}

}  // namespace onnxfuse::backend::cuda
