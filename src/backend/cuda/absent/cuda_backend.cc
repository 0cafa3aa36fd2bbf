// Stands in for the CUDA back end where NVIDIA's headers were missing at build time.

#include "backend/cuda/cuda_backend.h"

#include "onnxfuse/error.h"

namespace onnxfuse::backend::cuda {
namespace {

constexpr const char* kReason =
    "this build of onnxfuse has no CUDA support; run `make setup`, which gets NVIDIA's headers, "
    "and build again";

}  // namespace

std::unique_ptr<Backend> make_backend(int /*index*/, const Options& /*options*/) {
  throw DeviceError(kReason);
}
std::unique_ptr<Backend> make_describer(int /*index*/, const Options& /*options*/) {
  throw DeviceError(kReason);
}

std::unique_ptr<Backend> make_describer(std::string_view /*architecture*/,
                                        const Options& /*options*/) {
  throw DeviceError(kReason);
}

std::shared_ptr<void> make_current(int /*index*/) { throw DeviceError(kReason); }

std::optional<int> first_usable_gpu(const std::function<void(const std::string&)>& warn) {
  std::error_code error;
  if (std::filesystem::exists("/dev/nvidiactl", error))
    warn(std::string("running on the CPU, for ") + kReason);
  return std::nullopt;
}

std::vector<Component> devices() { return {{"cuda", false, kReason}}; }
std::vector<Component> libraries() { return {}; }
std::vector<Implementation> implementations() { return {}; }
void check_source(const std::string& /*source*/, std::string_view /*architecture*/) {
  throw DeviceError(kReason);
}
Tensor upload(const Tensor& /*dense*/, int /*index*/) { throw DeviceError(kReason); }
Tensor download(const Tensor& /*tensor*/) { throw DeviceError(kReason); }
void* allocate_in_order(int /*index*/, size_t /*bytes*/) { throw DeviceError(kReason); }
void free_in_order(int /*index*/, void* /*memory*/) { throw DeviceError(kReason); }
void copy_in_order(int /*index*/, void* /*to*/, const void* /*from*/, size_t /*bytes*/,
                   bool /*waits*/) {
  throw DeviceError(kReason);
}

}  // namespace onnxfuse::backend::cuda
