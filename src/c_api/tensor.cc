#include "c_api/boundary.h"
#include "core/dtype.h"
#include "core/limits.h"
#include "onnxfuse/dlpack.h"

namespace onnxfuse::c_api {
namespace {

Tensor wrapped(const onnxfuse_tensor_view& view) {
  const std::optional<DType> type = dtype_from_name(required(view.type, "the view's type"));
  if (!type) fail<InputError>("there is no type {}; use a name such as float32", quote(view.type));
  if (view.rank > limits::kRank)
    fail<InputError>("the rank is {}; at most {} will do", view.rank, limits::kRank);
  const std::span shape = required(view.shape, view.rank, "the view's shape");
  return Tensor::wrap(
      *type, {shape.begin(), shape.end()}, view.data,
      view.device != nullptr ? Device::parse(view.device) : Device::cpu(),
      view.strides != nullptr ? Shape(view.strides, view.strides + view.rank) : Shape());
}

const Tensor& value_of(const onnxfuse_tensor* tensor) {
  return required(tensor, "the tensor")->value;
}

template <typename Managed>
onnxfuse_error* take(Managed* managed, onnxfuse_tensor** tensor) {
  return reporting([&] {
    auto taken =
        std::make_unique<onnxfuse_tensor>(from_dlpack(required(managed, "the DLPack tensor")));
    required(tensor, "the place for the result");
    *tensor = taken.release();
  });
}

}  // namespace

extern "C" {

ONNXFUSE_API onnxfuse_error* onnxfuse_tensor_wrap(const onnxfuse_tensor_view* view,
                                                  onnxfuse_tensor** tensor) {
  return create(tensor, [&] { return wrapped(*required(view, "the view")); });
}

ONNXFUSE_API onnxfuse_error* onnxfuse_tensor_get_view(const onnxfuse_tensor* tensor,
                                                      onnxfuse_tensor_view* view) {
  return reporting([&] {
    const Tensor& value = value_of(tensor);
    *required(view, "the view") = {c_name_of(value.dtype()), tensor->device.c_str(),
                                   value.shape().size(),     value.shape().data(),
                                   value.strides().data(),   value.data()};
  });
}

ONNXFUSE_API onnxfuse_error* onnxfuse_tensor_to(const onnxfuse_tensor* tensor, const char* device,
                                                onnxfuse_tensor** result) {
  return create(result,
                [&] { return value_of(tensor).to(Device::parse(required(device, "the device"))); });
}

ONNXFUSE_API onnxfuse_error* onnxfuse_tensor_use_on(const onnxfuse_tensor* tensor, void* stream) {
  return reporting([&] { value_of(tensor).use_on(Stream{reinterpret_cast<uintptr_t>(stream)}); });
}

ONNXFUSE_API void onnxfuse_tensor_free(onnxfuse_tensor* tensor) { delete tensor; }

ONNXFUSE_API onnxfuse_error* onnxfuse_tensor_from_dlpack(DLManagedTensorVersioned* managed,
                                                         onnxfuse_tensor** tensor) {
  return take(managed, tensor);
}

ONNXFUSE_API onnxfuse_error* onnxfuse_tensor_from_unversioned_dlpack(DLManagedTensor* managed,
                                                                     onnxfuse_tensor** tensor) {
  return take(managed, tensor);
}

ONNXFUSE_API onnxfuse_error* onnxfuse_tensor_to_dlpack(const onnxfuse_tensor* tensor,
                                                       DLManagedTensorVersioned** managed) {
  return reporting([&] {
    required(managed, "the place for the result");
    *managed = to_dlpack(value_of(tensor));
  });
}

ONNXFUSE_API onnxfuse_error* onnxfuse_tensor_to_unversioned_dlpack(const onnxfuse_tensor* tensor,
                                                                   DLManagedTensor** managed) {
  return reporting([&] {
    required(managed, "the place for the result");
    *managed = to_unversioned_dlpack(value_of(tensor));
  });
}

}  // extern "C"
}  // namespace onnxfuse::c_api
