#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <memory>

#include "arrays.h"
#include "onnxfuse/error.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

namespace onnxfuse::python {
namespace {

// By the number of each `DType`. They are kept for the life of the process.
std::array<PyArray_Descr*, 32> descriptors;

PyArray_Descr* descriptor_of(DType type) { return descriptors[static_cast<size_t>(type)]; }

std::optional<DType> dtype_of(PyArray_Descr* descriptor) {
  for (const DType type : all_dtypes()) {
    if (descriptor_of(type)->type_num == descriptor->type_num) return type;
  }
  // `long` and `long long` are two types to NumPy.
  if (descriptor->type_num == NPY_LONGLONG) return DType::Int64;
  if (descriptor->type_num == NPY_ULONGLONG) return DType::UInt64;
  return std::nullopt;
}

std::shared_ptr<const void> keep_alive(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire gil;
            Py_DECREF(held);
          }};
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace

void Usage::refuse(const std::string& why) const {
  throw InputError(fmt::format("{} \"{}\" {}", role, name, why));
}

void import_numpy_api() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::module_::import_("ml_dtypes");  // Which teaches NumPy the names of the other types.
  for (const DType type : all_dtypes()) {
    const nb::str name(name_of(type).data(), name_of(type).size());
    if (PyArray_DescrConverter(name.ptr(), &descriptors[static_cast<size_t>(type)]) == 0)
      throw nb::python_error();
  }
}

nb::object numpy_dtype(DType type) {
  return nb::borrow(reinterpret_cast<PyObject*>(descriptor_of(type)));
}

std::optional<Tensor> from_numpy(nb::handle object, const Usage& usage) {
  if (!PyArray_Check(object.ptr()) && !PyArray_IsScalar(object.ptr(), Generic)) return std::nullopt;
  nb::object held = PyArray_Check(object.ptr())
                        ? nb::borrow(object)
                        : checked(PyArray_FromScalar(object.ptr(), nullptr));
  const auto array = [&] { return reinterpret_cast<PyArrayObject*>(held.ptr()); };
  const std::optional<DType> type = dtype_of(PyArray_DESCR(array()));
  if (!type)
    usage.refuse(fmt::format("has type {}, which is not a number or bool",
                             nb::str(nb::handle(held.attr("dtype"))).c_str()));

  // A tensor's strides count whole elements, in the machine's byte order.
  const auto width = static_cast<npy_intp>(size_of(*type));
  const std::span strides(PyArray_STRIDES(array()), PyArray_NDIM(array()));
  if (PyArray_ISBYTESWAPPED(array()) ||
      std::ranges::any_of(strides, [&](npy_intp s) { return s % width != 0; })) {
    held = held.attr("astype")(numpy_dtype(*type));
  }
  const bool is_copy = !held.is(object);
  if (usage.is_written && (is_copy || !PyArray_ISWRITEABLE(array())))
    usage.refuse("cannot be written in place");

  const int rank = PyArray_NDIM(array());
  Shape steps(PyArray_STRIDES(array()), PyArray_STRIDES(array()) + rank);
  for (int64_t& step : steps) step /= width;
  Tensor tensor = Tensor::wrap(*type, {PyArray_DIMS(array()), PyArray_DIMS(array()) + rank},
                               PyArray_DATA(array()), Device::cpu(), std::move(steps),
                               is_copy || usage.stream ? keep_alive(held) : nullptr);
  tensor.set_read_only(!PyArray_ISWRITEABLE(array()));
  return tensor;
}

nb::object to_numpy(Tensor host) {
  auto* owned = new Tensor(std::move(host));
  nb::capsule owner(owned, [](void* tensor) noexcept { delete static_cast<Tensor*>(tensor); });
  Py_INCREF(reinterpret_cast<PyObject*>(descriptor_of(owned->dtype())));
  nb::object array = checked(PyArray_NewFromDescr(
      &PyArray_Type, descriptor_of(owned->dtype()), owned->rank(), owned->shape().data(), nullptr,
      owned->data(), owned->is_read_only() ? NPY_ARRAY_CARRAY_RO : NPY_ARRAY_CARRAY, nullptr));
  PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner.release().ptr());
  return array;
}

}  // namespace onnxfuse::python
