#include <fmt/core.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <memory>

#include "arrays.h"
#include "onnxfuse/error.h"

namespace onnxfuse::python {
namespace {

using Code = nb::dlpack::dtype_code;

// DLPack packs the types that are narrower than a byte, so they are not among these.
constexpr auto kCodes = std::to_array<std::pair<DType, Code>>({
    {DType::Float16, Code::Float},
    {DType::Float32, Code::Float},
    {DType::Float64, Code::Float},
    {DType::BFloat16, Code::Bfloat},
    {DType::Bool, Code::Bool},
    {DType::Int8, Code::Int},
    {DType::Int16, Code::Int},
    {DType::Int32, Code::Int},
    {DType::Int64, Code::Int},
    {DType::UInt8, Code::UInt},
    {DType::UInt16, Code::UInt},
    {DType::UInt32, Code::UInt},
    {DType::UInt64, Code::UInt},
    {DType::Float8E4M3FN, Code::Float8_E4M3FN},
    {DType::Float8E4M3FNUZ, Code::Float8_E4M3FNUZ},
    {DType::Float8E5M2, Code::Float8_E5M2},
    {DType::Float8E5M2FNUZ, Code::Float8_E5M2FNUZ},
    {DType::Float8E8M0, Code::Float8_E8M0FNU},
});

nb::dlpack::dtype describe(std::pair<DType, Code> entry) {
  return {static_cast<uint8_t>(entry.second), static_cast<uint8_t>(8 * size_of(entry.first)), 1};
}

// In DLPack, 1 is the default stream.
uintptr_t number_of(Stream stream) {
  return std::max<uintptr_t>(static_cast<uintptr_t>(stream), 1);
}

// DLPack's two structures for a tensor and its owner.
struct Managed {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";

  nb::dlpack::dltensor tensor;
  void* context;
  void (*deleter)(Managed*);
};

struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";
  static constexpr uint64_t kReadOnly = 1;
  static constexpr uint64_t kIsCopied = 2;

  uint32_t major = 1;
  uint32_t minor = 1;  // Which added the 8-bit floats.
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  nb::dlpack::dltensor tensor;
};

Device device_of(int kind, int index, const Usage& usage) {
  if (kind == nb::device::cpu::value || kind == nb::device::cuda_host::value) return Device::cpu();
  if (kind != nb::device::cuda::value) usage.refuse("is neither on the host nor on a CUDA device");
  const Device device = Device::cuda(index);
  if (usage.device && device != usage.device) {
    usage.refuse(fmt::format("is on {}, but the session runs on {}; move it there or to the host",
                             device.name(), usage.device->name()));
  }
  return device;
}

nb::object request_capsule(nb::handle object, const Usage& usage) {
  Device device;
  if (nb::hasattr(object, "__dlpack_device__")) {
    const nb::object where = object.attr("__dlpack_device__")();
    device = device_of(nb::cast<int>(nb::int_(where[0])), nb::cast<int>(nb::int_(where[1])), usage);
  }
  // The producer makes our stream wait for its own, and takes both to be on the current device.
  const DeviceScope current(device);
  const nb::dict options;
  if (!device.is_cpu()) options["stream"] = number_of(usage.stream.value_or(Stream{}));
  try {
    return object.attr("__dlpack__")(
        nb::arg("max_version") = nb::make_tuple(Versioned().major, Versioned().minor), **options);
  } catch (const nb::python_error& error) {
    // How a producer from before DLPack 1 answers.
    if (!error.matches(PyExc_TypeError)) throw;
    return object.attr("__dlpack__")(**options);
  }
}

template <typename Holder>
Tensor consume(nb::handle capsule, const Usage& usage) {
  auto* const holder = static_cast<Holder*>(PyCapsule_GetPointer(capsule.ptr(), Holder::kName));
  PyCapsule_SetName(capsule.ptr(), Holder::kUsedName);
  const std::shared_ptr<Holder> owner(holder, [](Holder* held) {
    if (held->deleter == nullptr || !nb::is_alive()) return;
    const nb::gil_scoped_acquire gil;
    held->deleter(held);
  });
  bool is_read_only = false;
  if constexpr (std::is_same_v<Holder, Versioned>) {
    if (holder->major != Versioned().major)
      usage.refuse(fmt::format("is in version {} of DLPack, not 1", holder->major));
    if (usage.is_written && (holder->flags & Versioned::kIsCopied) != 0)
      usage.refuse("cannot be written in place");
    is_read_only = (holder->flags & Versioned::kReadOnly) != 0;
  }

  const auto& [data, device, rank, dtype, shape, strides, byte_offset] = holder->tensor;
  const auto* entry = std::ranges::find(kCodes, dtype, describe);
  if (entry == kCodes.end())
    usage.refuse("has an element type that onnxfuse does not take through DLPack");
  Tensor tensor =
      Tensor::wrap(entry->first, {shape, shape + rank}, static_cast<std::byte*>(data) + byte_offset,
                   device_of(device.device_type, device.device_id, usage),
                   strides != nullptr ? Shape(strides, strides + rank) : Shape(), owner);
  tensor.set_read_only(is_read_only);
  return tensor;
}

template <typename Holder>
nb::object produce(Holder holder, const Tensor& tensor) {
  const auto* entry = std::ranges::find(kCodes, tensor.dtype(), &std::pair<DType, Code>::first);
  if (entry == kCodes.end())
    throw nb::buffer_error("DLPack cannot hold this element type; call numpy()");
  auto* const owner = new Tensor(tensor);
  holder.tensor = {owner->data(),
                   {owner->device().is_cpu() ? nb::device::cpu::value : nb::device::cuda::value,
                    owner->device().index},
                   owner->rank(),
                   describe(*entry),
                   const_cast<int64_t*>(owner->shape().data()),
                   const_cast<int64_t*>(owner->strides().data())};
  holder.context = owner;
  holder.deleter = [](Holder* held) {
    delete static_cast<Tensor*>(held->context);
    delete held;
  };
  // A consumer renames the capsule, and then calls the deleter itself.
  const auto drop_if_unused = [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, Holder::kName) == 0) return;
    auto* const held = static_cast<Holder*>(PyCapsule_GetPointer(capsule, Holder::kName));
    held->deleter(held);
  };
  return nb::steal(PyCapsule_New(new Holder(holder), Holder::kName, drop_if_unused));
}

}  // namespace

Tensor from_dlpack(nb::handle object, const Usage& usage) {
  if (!nb::hasattr(object, "__dlpack__")) {
    usage.refuse(fmt::format("is a {}; give a NumPy array, or a tensor that supports DLPack",
                             nb::inst_name(object).c_str()));
  }
  nb::object capsule;
  try {
    capsule = request_capsule(object, usage);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    usage.refuse(
        fmt::format("cannot be shared through DLPack: {}", nb::str(error.value()).c_str()));
  }
  if (PyCapsule_IsValid(capsule.ptr(), Versioned::kName) != 0)
    return consume<Versioned>(capsule, usage);
  if (PyCapsule_IsValid(capsule.ptr(), Managed::kName) != 0)
    return consume<Managed>(capsule, usage);
  usage.refuse("gave a DLPack capsule that cannot be read");
}

nb::object to_dlpack(const Tensor& tensor, bool is_versioned, bool is_copy) {
  if (!is_versioned) return produce(Managed{}, tensor);
  return produce(Versioned{.flags = (tensor.is_read_only() ? Versioned::kReadOnly : 0) |
                                    (is_copy ? Versioned::kIsCopied : 0)},
                 tensor);
}

Stream to_stream(nb::handle object) {
  nb::object number = nb::borrow(object);
  if (nb::hasattr(object, "cuda_stream")) {
    number = object.attr("cuda_stream");
  } else if (nb::hasattr(object, "ptr")) {
    number = object.attr("ptr");
  } else if (nb::hasattr(object, "__cuda_stream__")) {
    number = object.attr("__cuda_stream__")()[1];
  }
  uintptr_t handle = 0;
  if (!nb::try_cast(number, handle)) {
    throw InputError(
        fmt::format("the stream is a {}; give a CUDA stream, or its handle as an integer",
                    nb::inst_name(object).c_str()));
  }
  return Stream{handle};
}

}  // namespace onnxfuse::python
