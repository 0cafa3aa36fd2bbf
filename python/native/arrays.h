// Between Python's arrays and tensors, without copies.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string>

#include "onnxfuse/tensor.h"

namespace onnxfuse::python {

namespace nb = nanobind;

/// How an array is to be used.
struct Usage {
  const char* role;  // For messages: "input" or "output".
  const std::string& name;
  bool is_written = false;

  /// The stream that will use it, if the session is on a GPU. Then it also has to outlast the call.
  std::optional<Stream> stream;
  /// That of the session, if there is one.
  std::optional<Device> device;

  [[noreturn]] void refuse(const std::string& why) const;
};

void import_numpy_api();
nb::object numpy_dtype(DType type);

/// Nothing unless `object` is a NumPy array or scalar.
std::optional<Tensor> from_numpy(nb::handle object, const Usage& usage);
nb::object to_numpy(Tensor host);

Tensor from_dlpack(nb::handle object, const Usage& usage);
/// A capsule of DLPack 1, or of the older kind that has no flags.
nb::object to_dlpack(const Tensor& tensor, bool is_versioned, bool is_copy);

/// From an integer, or from a stream of PyTorch, CuPy or cuda-python.
Stream to_stream(nb::handle object);

}  // namespace onnxfuse::python
