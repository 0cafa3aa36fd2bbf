#include "onnxfuse/dlpack.h"

#include <algorithm>
#include <array>

#include "core/fail.h"

// The layouts and numbers are those of DLPack 1.1, which added the 8-bit floats.

namespace onnxfuse::dlpack {

enum class DeviceKind : int32_t { Cpu = 1, Cuda = 2, PinnedHost = 3 };  // NOLINT(*-enum-size)

struct Type {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes = 1;

  bool operator==(const Type&) const = default;
};

struct View {
  void* data;
  DeviceKind device_kind;
  int32_t device_index;
  int32_t rank;
  Type type;
  const int64_t* shape;
  const int64_t* strides;
  uint64_t byte_offset;
};

}  // namespace onnxfuse::dlpack

struct DLManagedTensor {
  onnxfuse::dlpack::View view;
  void* context;
  void (*deleter)(DLManagedTensor*);
};

struct DLManagedTensorVersioned {
  static constexpr uint64_t kReadOnly = 1;
  static constexpr uint64_t kIsCopied = 2;

  uint32_t major = 1;
  uint32_t minor = 1;
  void* context;
  void (*deleter)(DLManagedTensorVersioned*);
  uint64_t flags;
  onnxfuse::dlpack::View view;
};

namespace onnxfuse {
namespace {

using TypeCode = std::pair<DType, uint8_t>;

constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {DType::Int8, 0},
    {DType::Int16, 0},
    {DType::Int32, 0},
    {DType::Int64, 0},
    {DType::UInt8, 1},
    {DType::UInt16, 1},
    {DType::UInt32, 1},
    {DType::UInt64, 1},
    {DType::Float16, 2},
    {DType::Float32, 2},
    {DType::Float64, 2},
    {DType::BFloat16, 4},
    {DType::Bool, 6},
    {DType::Float8E4M3FN, 10},
    {DType::Float8E4M3FNUZ, 11},
    {DType::Float8E5M2, 12},
    {DType::Float8E5M2FNUZ, 13},
    {DType::Float8E8M0, 14},
});

dlpack::Type dlpack_type(TypeCode entry) {
  return {entry.second, static_cast<uint8_t>(8 * size_of(entry.first))};
}

template <typename Managed>
std::shared_ptr<Managed> take_over(Managed* managed) {
  return {managed, [](Managed* held) { release(held); }};
}

Tensor tensor_of(const dlpack::View& view, std::shared_ptr<const void> owner) {
  using enum dlpack::DeviceKind;
  const auto* entry = std::ranges::find(kTypeCodes, view.type, dlpack_type);
  if (entry == kTypeCodes.end())
    fail<InputError>("the tensor has an element type that onnxfuse does not take through DLPack");
  if (view.device_kind != Cpu && view.device_kind != Cuda && view.device_kind != PinnedHost)
    fail<InputError>("the tensor is neither on the host nor on a CUDA device");
  if (view.rank < 0) fail<InputError>("the tensor's rank is {}", view.rank);
  return Tensor::wrap(
      entry->first, {view.shape, view.shape + view.rank},
      static_cast<std::byte*>(view.data) + view.byte_offset,
      view.device_kind == Cuda ? Device::cuda(view.device_index) : Device::cpu(),
      view.strides != nullptr ? Shape(view.strides, view.strides + view.rank) : Shape(),
      std::move(owner));
}

template <typename Managed>
Managed* manage(Managed managed, const Tensor& tensor) {
  const auto* entry = std::ranges::find(kTypeCodes, tensor.dtype(), &TypeCode::first);
  if (entry == kTypeCodes.end()) fail<InputError>("DLPack cannot hold {}", name_of(tensor.dtype()));
  auto* const owner = new Tensor(tensor);
  managed.view = {owner->data(),
                  owner->device().is_cpu() ? dlpack::DeviceKind::Cpu : dlpack::DeviceKind::Cuda,
                  owner->device().index,
                  owner->rank(),
                  dlpack_type(*entry),
                  owner->shape().data(),
                  owner->strides().data()};
  managed.context = owner;
  managed.deleter = [](Managed* held) {
    delete static_cast<Tensor*>(held->context);
    delete held;
  };
  return new Managed(managed);
}

}  // namespace

Tensor from_dlpack(DLManagedTensorVersioned* managed, bool is_written) {
  const auto owner = take_over(managed);
  if (managed->major != DLManagedTensorVersioned().major)
    fail<InputError>("the tensor is in version {} of DLPack, not 1", managed->major);
  if (is_written && (managed->flags & DLManagedTensorVersioned::kIsCopied) != 0)
    fail<InputError>("the tensor is a copy, and cannot be written in place");
  Tensor tensor = tensor_of(managed->view, owner);
  tensor.set_read_only((managed->flags & DLManagedTensorVersioned::kReadOnly) != 0);
  return tensor;
}

Tensor from_dlpack(DLManagedTensor* managed) {
  return tensor_of(managed->view, take_over(managed));
}

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor, bool is_copy) {
  using Managed = DLManagedTensorVersioned;
  return manage(Managed{.flags = (tensor.is_read_only() ? Managed::kReadOnly : 0) |
                                 (is_copy ? Managed::kIsCopied : 0)},
                tensor);
}

DLManagedTensor* to_unversioned_dlpack(const Tensor& tensor) {
  return manage(DLManagedTensor{}, tensor);
}

void release(DLManagedTensorVersioned* managed) {
  if (managed->deleter != nullptr) managed->deleter(managed);
}

void release(DLManagedTensor* managed) {
  if (managed->deleter != nullptr) managed->deleter(managed);
}

}  // namespace onnxfuse
