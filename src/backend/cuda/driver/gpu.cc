#include "backend/cuda/driver/gpu.h"

#include <array>

#include "core/fail.h"

namespace onnxfuse::backend::cuda {

GpuTraits GpuTraits::typical_of(std::string_view architecture) {
  const std::array gpus{GpuTraits{"NVIDIA T4", 75, 40, 1024, 64 << 10},
                        GpuTraits{"NVIDIA A100", 80, 108, 2048, 163 << 10},
                        GpuTraits{"NVIDIA A10", 86, 72, 1536, 99 << 10},
                        GpuTraits{"NVIDIA L4", 89, 58, 1536, 99 << 10},
                        GpuTraits{},
                        GpuTraits{"NVIDIA B200", 100, 148, 2048, 227 << 10},
                        GpuTraits{"NVIDIA RTX 5090", 120, 170, 1536, 99 << 10}};
  const auto name = [](const GpuTraits& gpu) { return fmt::format("sm_{}", gpu.architecture); };
  for (const GpuTraits& gpu : gpus) {
    if (name(gpu) == architecture) return gpu;
  }
  fail<InputError>("unknown architecture {}; use one of {}", quote(architecture),
                   join(gpus, ", ", name));
}

std::optional<GpuTraits> GpuTraits::emulated() {
  const char* architecture = std::getenv("ONNXFUSE_ARCHITECTURE");
  return architecture != nullptr ? std::optional(typical_of(architecture)) : std::nullopt;
}

}  // namespace onnxfuse::backend::cuda
