#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "onnxfuse/onnxfuse.h"

namespace onnxfuse::python {
namespace {

using namespace nb::literals;

Tensor moved(const Tensor& tensor, Device device) {
  const nb::gil_scoped_release unlocked;
  return tensor.to(device);
}

nb::object as_numpy(const Tensor& tensor) { return to_numpy(moved(tensor, Device::cpu())); }

std::pair<int, int> dlpack_device(const Tensor& tensor) {
  return {tensor.device().is_cpu() ? 1 : 2, tensor.device().index};
}

nb::object export_dlpack(const Tensor& tensor, std::optional<int64_t> stream,
                         std::optional<std::pair<int, int>> max_version,
                         std::optional<std::pair<int, int>> device, std::optional<bool> copy) {
  const auto [kind, index] = device.value_or(dlpack_device(tensor));
  if ((kind != nb::device::cpu::value && kind != nb::device::cuda::value) || index < 0)
    throw nb::buffer_error("onnxfuse shares a tensor only on the host or on a CUDA device");
  if (stream.value_or(0) < -1) throw nb::value_error("the stream must be -1 or more");
  const Device wanted = kind == nb::device::cpu::value ? Device::cpu() : Device::cuda(index);
  const bool is_versioned = max_version && max_version->first >= 1;
  // The older capsule has no way to say that its tensor is read-only.
  const bool must_copy = wanted != tensor.device() || (tensor.is_read_only() && !is_versioned);
  if (must_copy && copy == false)
    throw nb::buffer_error("the tensor cannot be shared in this way without a copy");

  const bool copies = copy.value_or(must_copy);
  const Tensor shared = [&] {
    if (!copies) return tensor;
    const nb::gil_scoped_release unlocked;
    return wanted == tensor.device() ? tensor.clone() : tensor.to(wanted);
  }();
  // None is the default stream, and -1 asks for no ordering.
  if (stream != -1) shared.use_on(static_cast<Stream>(stream.value_or(0)));
  return to_dlpack(shared, is_versioned, copies);
}

void construct_tensor(Tensor* self, nb::handle array, const std::string& device) {
  const std::string name = "array";
  const Usage usage{"argument", name, false, Stream{}};
  const std::optional<Tensor> tensor = from_numpy(array, usage);
  new (self) Tensor(moved(tensor ? *tensor : from_dlpack(array, usage), Device::parse(device)));
}

}  // namespace

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def("__init__", construct_tensor, "array"_a, "device"_a = "cuda")
      .def_prop_ro("shape",
                   [](const Tensor& tensor) { return nb::tuple(nb::cast(tensor.shape())); })
      .def_prop_ro("dtype", [](const Tensor& tensor) { return numpy_dtype(tensor.dtype()); })
      .def_prop_ro("device", [](const Tensor& tensor) { return tensor.device().name(); })
      .def("data_ptr",
           [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); })
      .def("numpy", as_numpy)
      .def(
          "__array__",
          [](const Tensor& tensor, nb::handle dtype, nb::handle copy) {
            return nb::module_::import_("numpy").attr("array")(as_numpy(tensor), dtype,
                                                               "copy"_a = copy);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", export_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", dlpack_device)
      .def("__repr__", [](const Tensor& tensor) {
        return "<onnxfuse.Tensor " + tensor.describe() + " on " + tensor.device().name() + ">";
      });
}

}  // namespace onnxfuse::python
