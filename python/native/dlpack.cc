#include <fmt/core.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <memory>

#include "arrays.h"
#include "onnxfuse/dlpack.h"
#include "onnxfuse/error.h"

namespace onnxfuse::python {
namespace {

// In DLPack, 1 is the default stream.
uintptr_t number_of(Stream stream) {
  return std::max<uintptr_t>(static_cast<uintptr_t>(stream), 1);
}

// The names of a capsule before and after it is taken.
template <typename Managed>
constexpr std::pair kNames{"dltensor_versioned", "used_dltensor_versioned"};
template <>
constexpr std::pair kNames<DLManagedTensor>{"dltensor", "used_dltensor"};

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
    return object.attr("__dlpack__")(nb::arg("max_version") = nb::make_tuple(1, 1), **options);
  } catch (const nb::python_error& error) {
    // How a producer from before DLPack 1 answers.
    if (!error.matches(PyExc_TypeError)) throw;
    return object.attr("__dlpack__")(**options);
  }
}

template <typename Managed>
Managed* take(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), kNames<Managed>.first) == 0) return nullptr;
  void* const managed = PyCapsule_GetPointer(capsule.ptr(), kNames<Managed>.first);
  PyCapsule_SetName(capsule.ptr(), kNames<Managed>.second);
  return static_cast<Managed*>(managed);
}

Tensor consume(nb::handle capsule, const Usage& usage) {
  try {
    if (auto* managed = take<DLManagedTensorVersioned>(capsule))
      return onnxfuse::from_dlpack(managed, usage.is_written);
    if (auto* managed = take<DLManagedTensor>(capsule)) return onnxfuse::from_dlpack(managed);
  } catch (const InputError& error) {
    usage.refuse(fmt::format("cannot be shared through DLPack: {}", error.what()));
  }
  usage.refuse("gave a DLPack capsule that cannot be read");
}

// A producer's deleter may need the interpreter, which the last user's thread need not hold.
Tensor released_under_gil(const Tensor& taken) {
  const std::shared_ptr<Tensor> owner(new Tensor(taken), [](Tensor* held) {
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire gil;
    delete held;
  });
  Tensor tensor = Tensor::wrap(taken.dtype(), taken.shape(), taken.data(), taken.device(),
                               taken.strides(), owner);
  tensor.set_read_only(taken.is_read_only());
  return tensor;
}

template <typename Managed>
nb::object to_capsule(Managed* managed) {
  return nb::steal(PyCapsule_New(managed, kNames<Managed>.first, [](PyObject* capsule) {
    if (auto* unused = take<Managed>(capsule)) release(unused);
  }));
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
  const Tensor tensor = consume(capsule, usage);
  if (!tensor.device().is_cpu()) device_of(nb::device::cuda::value, tensor.device().index, usage);
  return released_under_gil(tensor);
}

nb::object to_dlpack(const Tensor& tensor, bool is_versioned, bool is_copy) {
  try {
    return is_versioned ? to_capsule(onnxfuse::to_dlpack(tensor, is_copy))
                        : to_capsule(to_unversioned_dlpack(tensor));
  } catch (const InputError&) {
    throw nb::buffer_error("DLPack cannot hold this element type; call numpy()");
  }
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
