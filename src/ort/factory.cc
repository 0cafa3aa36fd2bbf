// The plugin's entry points, and the factory through which ONNX Runtime finds our devices.

#include <dlfcn.h>

#include "onnxfuse/provider.h"
#include "ort/gpu_memory.h"
#include "ort/provider.h"

namespace onnxfuse::ort {
namespace {

// The key, in the metadata of each device that we offer, of our own name for it.
constexpr const char* kDeviceKey = "device";

class Factory : public OrtEpFactory {
 public:
  Factory() : OrtEpFactory{kApiVersion} {
    GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "onnxfuse"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return version().data(); };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* found,
                             size_t count, OrtEpDevice** offered, size_t most,
                             size_t* offered_count) noexcept {
      return guarded([&] {
        *offered_count = static_cast<Factory*>(self)->offer({found, count}, {offered, most});
      });
    };
    CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const*,
                  const OrtKeyValuePairs* const* metadata, size_t,
                  const OrtSessionOptions* settings, const OrtLogger* logger,
                  OrtEp** provider) noexcept {
      return guarded([&] {
        const Device device =
            Device::parse(Ort::ConstKeyValuePairs(metadata[0]).GetValue(kDeviceKey));
        const OrtKernelRegistry* copy_kernels = static_cast<Factory*>(self)->copy_kernels_;
        *provider = std::make_unique<Provider>(device, settings, logger,
                                               device.is_cpu() ? nullptr : copy_kernels)
                        .release();
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
      delete static_cast<Provider*>(provider);
    };
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo* info, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept {
      return guarded([&] {
        *allocator =
            std::make_unique<GpuAllocator>(Ort::ConstMemoryInfo(info).GetDeviceId()).release();
      });
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* allocator) noexcept {
      delete static_cast<GpuAllocator*>(allocator);
    };
    CreateDataTransfer = [](OrtEpFactory* self,
                            OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
      *transfer = static_cast<Factory*>(self)->gpus_.empty() ? nullptr : &data_transfer();
      return nullptr;
    };
    for (const Component& device : devices()) {
      if (device.available && device.name != "cpu") add_gpu(Device::parse(device.name));
    }
  }

 private:
  struct Gpu {
    Device device;
    std::shared_ptr<OrtHardwareDevice> hardware;
    Ort::MemoryInfo memory;
  };

  // ONNX Runtime's own list takes no account of CUDA_VISIBLE_DEVICES, and may lack a container's
  // GPU.
  void add_gpu(Device device) {
    OrtHardwareDevice* hardware = nullptr;
    Ort::ThrowOnError(Ort::GetEpApi().CreateHardwareDevice(
        OrtHardwareDeviceType_GPU, kNvidia, device.index, "NVIDIA", nullptr, &hardware));
    gpus_.push_back({device,
                     {hardware, Ort::GetEpApi().ReleaseHardwareDevice},
                     describe_gpu_memory(device.index)});
  }

  OrtEpDevice* describe(Device device, const OrtHardwareDevice* hardware) {
    Ort::KeyValuePairs metadata;
    metadata.Add(kDeviceKey, device.name().c_str());
    Ort::KeyValuePairs options;
    const int after_gpus = gpus_.empty() ? 0 : gpus_.back().device.index + 1;
    const int number = device.is_cpu() ? after_gpus : device.index;
    options.Add(kDeviceIdKey, std::to_string(number).c_str());
    Ort::ConstHardwareDevice viewed(hardware);
    return Ort::EpDevice(*this, viewed, metadata.GetConst(), options.GetConst()).release();
  }

  size_t offer(std::span<const OrtHardwareDevice* const> found, std::span<OrtEpDevice*> offered) {
    size_t count = 0;
    // The last place is kept for the CPU.
    for (; count < gpus_.size() && count + 1 < offered.size(); ++count) {
      offered[count] = describe(gpus_[count].device, gpus_[count].hardware.get());
      Ort::ThrowOnError(
          Ort::GetEpApi().EpDevice_AddAllocatorInfo(offered[count], gpus_[count].memory));
    }
    const auto cpu =
        std::ranges::find(found, OrtHardwareDeviceType_CPU, Ort::GetApi().HardwareDevice_Type);
    if (cpu != found.end()) offered[count++] = describe(Device::cpu(), *cpu);
    return count;
  }

  std::vector<Gpu> gpus_;
  Ort::KernelRegistry copy_kernels_ = make_copy_kernels();
};

}  // namespace
}  // namespace onnxfuse::ort

std::filesystem::path onnxfuse::provider_library_path() {
  Dl_info self{};
  dladdr(reinterpret_cast<const void*>(&ort::data_transfer), &self);
  return std::filesystem::absolute(self.dli_fname).lexically_normal();
}

extern "C" {

ONNXFUSE_API OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* host,
                                          const OrtLogger* /*logger*/, OrtEpFactory** factories,
                                          size_t /*most*/, size_t* count) noexcept {
  using namespace onnxfuse::ort;
  const OrtApi* api = host->GetApi(kApiVersion);
  if (api == nullptr) {
    const std::string message =
        fmt::format("onnxfuse needs ONNX Runtime 1.24 or later, but this is {}; upgrade it",
                    host->GetVersionString());
    return host->GetApi(1)->CreateStatus(ORT_FAIL, message.c_str());
  }
  Ort::InitApi(api);
  return guarded([&] {
    // Never destroyed: a session that outlives the library's registration still calls it to close.
    static auto* const factory = std::make_unique<Factory>().release();
    factories[0] = factory;
    *count = 1;
  });
}

ONNXFUSE_API OrtStatus* ReleaseEpFactory(OrtEpFactory* /*factory*/) noexcept { return nullptr; }

}  // extern "C"
