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

nb::object capsule_of(nb::handle object, const Usage& usage) {
  if (!nb::hasattr(object, "__dlpack__")) {
    usage.refuse(fmt::format("is a {}; give a NumPy array, or a tensor that supports DLPack",
                             nb::inst_name(object).c_str()));
  }
  try {
    const bool is_on_gpu =
        usage.stream &&
        nb::cast<int>(nb::int_(object.attr("__dlpack_device__")()[0])) == nb::device::cuda::value;
    // The producer makes our stream wait for its own.
    return is_on_gpu ? object.attr("__dlpack__")(nb::arg("stream") = number_of(*usage.stream))
                     : object.attr("__dlpack__")();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    usage.refuse(
        fmt::format("cannot be shared through DLPack: {}", nb::str(error.value()).c_str()));
  }
}

}  // namespace

Tensor from_dlpack(nb::handle object, const Usage& usage) {
  const auto array = std::make_shared<nb::ndarray<nb::ro>>();
  if (!nb::try_cast(capsule_of(object, usage), *array, false))
    usage.refuse("gave a DLPack capsule that cannot be read");
  const auto* entry = std::ranges::find(kCodes, array->dtype(), describe);
  if (entry == kCodes.end())
    usage.refuse("has an element type that onnxfuse does not take through DLPack");

  const int kind = array->device_type();
  const bool is_host = kind == nb::device::cpu::value || kind == nb::device::cuda_host::value;
  if (!is_host && kind != nb::device::cuda::value)
    usage.refuse("is neither on the host nor on a CUDA device");
  const size_t rank = array->ndim();
  return Tensor::wrap(entry->first, {array->shape_ptr(), array->shape_ptr() + rank}, array->data(),
                      is_host ? Device::cpu() : Device::cuda(array->device_id()),
                      {array->stride_ptr(), array->stride_ptr() + rank}, array);
}

nb::object to_dlpack(const Tensor& tensor, nb::handle max_version) {
  const auto* entry = std::ranges::find(kCodes, tensor.dtype(), &std::pair<DType, Code>::first);
  if (entry == kCodes.end())
    throw nb::buffer_error("DLPack cannot hold this element type; call numpy()");
  const nb::capsule owner(new Tensor(tensor),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  nb::ndarray<nb::array_api> array(
      tensor.data(), shape.size(), shape.data(), owner, tensor.strides().data(), describe(*entry),
      tensor.device().is_cpu() ? nb::device::cpu::value : nb::device::cuda::value,
      tensor.device().index);
  return array.cast().attr("__dlpack__")(nb::arg("max_version") = max_version);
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
