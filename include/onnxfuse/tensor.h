#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "onnxfuse/device.h"
#include "onnxfuse/dtype.h"
#include "onnxfuse/export.h"

namespace onnxfuse {

using Shape = std::vector<int64_t>;

class Storage;

/// A strided array in host or GPU memory. Copies share the elements.
class ONNXFUSE_API Tensor {
 public:
  /// Uninitialised, dense host memory.
  static Tensor empty(DType type, Shape shape);

  /// A dense host copy of `values`.
  template <typename T>
  static Tensor from(const std::vector<T>& values, Shape shape) {
    return copy_of(dtype_of<T>(), std::move(shape), std::as_bytes(std::span(values)));
  }

  /// Likewise, rounded or saturated to a type that `to_doubles` takes.
  static Tensor from_doubles(DType type, Shape shape, std::span<const double> values);
  static Tensor copy_of(DType type, Shape shape, std::span<const std::byte> bytes);

  /// Refers to the caller's memory, which `owner` may keep alive. Strides count elements; none
  /// means dense, in row-major order.
  static Tensor wrap(DType type, Shape shape, const void* data, Device device = {},
                     Shape strides = {}, std::shared_ptr<const void> owner = {});

  /// Reads a NumPy `.npy` file, an `.npz` file of one array, or an ONNX `TensorProto` from any
  /// other name. Extensions may be in capitals.
  static Tensor load(const std::filesystem::path& path);

  /// Likewise, but gives each array of an `.npz` file, in order and with its name. The one tensor
  /// of any other file has no name.
  static std::vector<std::pair<std::string, Tensor>> load_all(const std::filesystem::path& path);

  /// Writes a `.npy` file or a `TensorProto`, chosen as by `load`.
  void save(const std::filesystem::path& path) const;

  DType dtype() const { return type_; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }
  Device device() const { return device_; }
  void* data() const { return data_; }

  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size() const;
  size_t bytes() const { return static_cast<size_t>(size()) * size_of(type_); }
  bool is_dense() const;

  /// A run never writes to such a tensor, and Python's arrays carry the mark both ways.
  bool is_read_only() const { return is_read_only_; }
  void set_read_only(bool is_read_only) { is_read_only_ = is_read_only; }

  /// The type and shape, as in "float32[8,3]".
  std::string describe() const;

  /// The elements of a dense host tensor of type `T`.
  template <typename T>
  std::span<T> values() const {
    return {static_cast<T*>(host_elements(dtype_of<T>())), static_cast<size_t>(size())};
  }

  /// The elements of a tensor of any type but the 8-bit and narrower floats, in row-major order.
  std::vector<double> to_doubles() const;

  /// A dense tensor on `device`: this one if it qualifies, else a finished copy.
  Tensor to(Device device) const;

  /// A finished, dense copy on the same device.
  Tensor clone() const;

  /// Makes `stream` wait for the run that produced this GPU tensor, and keeps its memory from
  /// being reused until the work queued on `stream` before the tensor's release is done. The stream
  /// may be destroyed first.
  void use_on(Stream stream) const;

 private:
  friend class Storage;

  Tensor(DType type, Shape shape, Shape strides, void* data, Device device);
  void* host_elements(DType expected) const;

  DType type_;
  bool is_read_only_ = false;
  Device device_;
  Shape shape_;
  Shape strides_;
  void* data_;
  std::shared_ptr<const void> owner_;
  Storage* storage_ = nullptr;  // Set if `owner_` is memory that a session allocated.
};

using Sequence = std::vector<Tensor>;

/// Any ONNX value. `std::monostate` is an optional that holds nothing.
using Value = std::variant<std::monostate, Tensor, Sequence>;

}  // namespace onnxfuse
