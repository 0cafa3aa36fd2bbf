#include "backend/cuda/runtime/function.h"

#include <future>

#include "backend/cuda/runtime/nvrtc.h"
#include "core/util.h"
#include "platform/cores.h"

namespace onnxfuse::backend::cuda {

FunctionPtr FunctionCache::get(std::string source, int shared_bytes) {
  const std::scoped_lock lock(mutex_);
  const Digest key = Digest::of(source);
  if (FunctionPtr known = functions_[key].lock()) return known;
  auto function = std::make_shared<Function>(std::move(source), shared_bytes);
  functions_[key] = function;
  std::erase_if(functions_, [](const auto& entry) { return entry.second.expired(); });
  return function;
}

std::string FunctionCache::cubin_for(const Function& function, int architecture) {
  const Digest key = cubin_key(function.source(), architecture);
  if (std::optional<std::string> cubin = disk_.read(key)) {
    ++disk_hits_;
    return *cubin;
  }
  std::string cubin = compile_cubin(function.source(), architecture);
  disk_.write(key, cubin);
  // Listing the folder takes a while, so a process does it only now and then.
  static std::atomic<int> writes = 0;
  if (writes++ % 256 == 0) disk_.trim();
  ++compilations_;
  return cubin;
}

void FunctionCache::load(const Gpu& gpu, std::vector<Function*> functions) {
  std::erase_if(functions, std::mem_fn(&Function::handle));
  if (functions.empty()) return;
  const std::scoped_lock lock(loading_);
  std::erase_if(functions, std::mem_fn(&Function::handle));
  std::ranges::sort(functions);
  functions.erase(std::unique(functions.begin(), functions.end()), functions.end());

  std::vector<std::string> cubins(functions.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < functions.size(); i = next++) {
      cubins[i] = cubin_for(*functions[i], gpu.traits().architecture);
    }
  };
  std::vector<std::future<void>> helpers;
  for (int left = std::min(length(functions), available_cores()); left > 1; --left) {
    // Deferred if its thread cannot start, and by then there is nothing left for it to do.
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();

  const OnGpu current(gpu);
  for (size_t i = 0; i < functions.size(); ++i) {
    CUmodule module = nullptr;
    CUfunction handle = nullptr;
    check(driver().cuModuleLoadData(&module, cubins[i].data()), "loading a kernel");
    functions[i]->module_ = own(gpu, module, driver().cuModuleUnload);
    check(driver().cuModuleEnumerateFunctions(&handle, 1, module), "loading a kernel");
    check(driver().cuFuncLoad(handle), "loading a kernel");
    if (functions[i]->shared_bytes() > 0) {
      check(driver().cuFuncSetAttribute(handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                        functions[i]->shared_bytes()),
            "reserving shared memory");
    }
    functions[i]->handle_.store(handle, std::memory_order_release);
  }
}

void FunctionCache::add_to(Stats& stats) const {
  stats.compilations += compilations_;
  stats.disk_cache_hits += disk_hits_;
}

}  // namespace onnxfuse::backend::cuda
