#include "backend/cuda/runtime/nvrtc.h"

#include <nvrtc.h>

#include <memory>

#include "backend/cuda/device_code.h"
#include "backend/cuda/driver/gpu.h"
#include "backend/cuda/driver/nvidia_library.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

struct Nvrtc {
  NvidiaLibrary library = NvidiaLibrary::of_toolkit("NVRTC", "libnvrtc");
  ONNXFUSE_IMPORT(nvrtcVersion);
  ONNXFUSE_IMPORT(nvrtcGetErrorString);
  ONNXFUSE_IMPORT(nvrtcCreateProgram);
  ONNXFUSE_IMPORT(nvrtcDestroyProgram);
  ONNXFUSE_IMPORT(nvrtcCompileProgram);
  ONNXFUSE_IMPORT(nvrtcGetProgramLogSize);
  ONNXFUSE_IMPORT(nvrtcGetProgramLog);
  ONNXFUSE_IMPORT(nvrtcGetCUBINSize);
  ONNXFUSE_IMPORT(nvrtcGetCUBIN);
  ONNXFUSE_IMPORT(nvrtcGetPTXSize);
  ONNXFUSE_IMPORT(nvrtcGetPTX);
};

const Nvrtc& nvrtc() {
  static const Nvrtc api;
  return api;
}

const std::string& prelude() {
  static const std::string text = fmt::format("{}{}{}{}", device_code::abi, device_code::memory,
                                              device_code::scalar, device_code::reduce);
  return text;
}

std::vector<std::string> options_for(int architecture) {
  const std::string_view with_wgmma = architecture == 90 ? "a" : "";
  // Without --fmad=false, a multiply and an add of different nodes would be contracted.
  return {fmt::format("--gpu-architecture={}_{}{}", GpuTraits::emulated() ? "compute" : "sm",
                      architecture, with_wgmma),
          "--std=c++20", "--fmad=false", "--minimal"};
}

}  // namespace

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  nvrtc().nvrtcVersion(&major, &minor);
  return fmt::format("{}.{}", major, minor);
}

Digest cubin_key(const std::string& source, int architecture) {
  static const std::string kSetting = nvrtc_version() + Digest::of(prelude()).hex();
  return Digest::of(kSetting + join(options_for(architecture), " ") + source);
}

std::string compile_cubin(const std::string& source, int architecture) {
  const Nvrtc& api = nvrtc();
  nvrtcProgram program = nullptr;
  nvrtcResult result = api.nvrtcCreateProgram(&program, (prelude() + "#line 1\n" + source).c_str(),
                                              "kernel.cu", 0, nullptr, nullptr);
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);
  const std::vector<std::string> options = options_for(architecture);
  const auto pointers = map_to_vector(options, std::mem_fn(&std::string::c_str));
  if (result == NVRTC_SUCCESS)
    result = api.nvrtcCompileProgram(program, length(pointers), pointers.data());

  const auto output = [&](auto get_size, auto get) {
    size_t size = 0;
    get_size(program, &size);
    std::string bytes(size, '\0');
    get(program, bytes.data());
    return bytes;
  };
  if (result != NVRTC_SUCCESS) {
    fail<DeviceError>("NVRTC {} could not compile a kernel for sm_{} ({}):\n{}", nvrtc_version(),
                      architecture, api.nvrtcGetErrorString(result),
                      output(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog).c_str());
  }
  return GpuTraits::emulated() ? output(api.nvrtcGetPTXSize, api.nvrtcGetPTX)
                               : output(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

}  // namespace onnxfuse::backend::cuda
