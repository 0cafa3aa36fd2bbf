#include "model/tensor_proto.h"

#include <charconv>
#include <cstring>

#include "core/element.h"
#include "core/fail.h"
#include "core/storage.h"
#include "core/util.h"
#include "model/load.h"

namespace onnxfuse::model {
namespace {

struct Bytes {
  std::span<const std::byte> data;
  std::shared_ptr<const void> owner;
  std::optional<Digest> place;  // In a mapped file.
};

size_t packed_size(DType type, int64_t count) { return ceil_div(count * bits_of(type), 8); }

Bytes own(std::string text) {
  auto owner = std::make_shared<std::string>(std::move(text));
  return {std::as_bytes(std::span(*owner)), owner};
}

// The typed fields hold one element, or one byte of packed elements, in the low bytes of each
// entry.
template <typename Field>
Bytes narrow_field(const Field& field, size_t width) {
  std::string bytes(field.size() * width, '\0');
  for (int i = 0; i < field.size(); ++i) std::memcpy(&bytes[i * width], &field[i], width);
  return own(std::move(bytes));
}

Bytes inline_bytes(proto::TensorProto& proto, DType type) {
  if (proto.has_raw_data()) return own(std::move(*proto.mutable_raw_data()));
  const size_t width = size_of(type);
  switch (type) {
    case DType::Float32:
      return narrow_field(proto.float_data(), width);
    case DType::Float64:
      return narrow_field(proto.double_data(), width);
    case DType::Int64:
      return narrow_field(proto.int64_data(), width);
    case DType::UInt32:
    case DType::UInt64:
      return narrow_field(proto.uint64_data(), width);
    default:
      return narrow_field(proto.int32_data(), width);
  }
}

uint64_t parse_count(const proto::StringStringEntryProto& entry) {
  uint64_t count = 0;
  const char* end = entry.value().data() + entry.value().size();
  const auto [stop, error] = std::from_chars(entry.value().data(), end, count);
  if (stop != end || error != std::errc{}) {
    fail<ModelError>("the {} of its external data, {}, is not a number of bytes", entry.key(),
                     quote(entry.value()));
  }
  return count;
}

Bytes external_bytes(const proto::TensorProto& proto, size_t needed, ExternalData& external) {
  std::string location;
  uint64_t offset = 0;
  uint64_t size = needed;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_count(entry);
    // Some writers give a length of zero for one that they leave to the shape.
    if (entry.key() == "length" && parse_count(entry) != 0) size = parse_count(entry);
  }
  if (location.empty()) fail<ModelError>("its data is external, but it names no file");
  const auto file = external.open(location);
  const size_t available = file->bytes().size();
  if (offset > available || size > available - offset) {
    fail<ModelError>("it needs {} bytes at offset {} of {}, which has {}; the file is truncated",
                     size, offset, quote(location), available);
  }
  return {file->bytes().subspan(offset, size), file, file->place_of(offset)};
}

WeightPtr take_weight(proto::TensorProto& proto, ExternalData& external) {
  const std::optional<DType> type = dtype_from_code(proto.data_type());
  if (!type) throw UnsupportedError(describe_element_code(proto.data_type()));
  const Shape shape(proto.dims().begin(), proto.dims().end());
  const bool is_external = proto.data_location() == proto::TensorProto::EXTERNAL;
  // Outside raw data, a six-bit element has an entry to itself.
  const bool is_packed =
      bits_of(*type) < 8 && (8 % bits_of(*type) == 0 || is_external || proto.has_raw_data());
  const size_t needed =
      packed_size(is_packed || bits_of(*type) >= 8 ? *type : DType::UInt8, checked_size(shape));
  const Bytes bytes =
      is_external ? external_bytes(proto, needed, external) : inline_bytes(proto, *type);
  if (bytes.data.size() != needed) {
    fail<ModelError>("{} needs {} bytes of data, but has {}", describe(*type, shape), needed,
                     bytes.data.size());
  }
  if (is_packed) return std::make_shared<Weight>(unpack_narrow(*type, shape, bytes.data));
  if (reinterpret_cast<uintptr_t>(bytes.data.data()) % size_of(*type) != 0) {
    return std::make_shared<Weight>(Tensor::copy_of(*type, shape, bytes.data));
  }
  return std::make_shared<Weight>(
      Tensor::wrap(*type, shape, bytes.data.data(), {}, {}, bytes.owner), bytes.place);
}

}  // namespace

// Clearing a field would keep its memory.
void drop_data(proto::TensorProto& proto) {
  const auto free = []<typename Field>(Field* field) { Field().Swap(field); };
  delete proto.release_raw_data();
  free(proto.mutable_float_data());
  free(proto.mutable_double_data());
  free(proto.mutable_int32_data());
  free(proto.mutable_int64_data());
  free(proto.mutable_uint64_data());
}

WeightPtr WeightReader::take(proto::TensorProto& proto) {
  const WeightPtr weight = take_weight(proto, external_);
  drop_data(proto);
  taken.emplace_back(&proto, weight);
  return weight;
}

WeightPtr WeightReader::take(proto::SparseTensorProto& proto) {
  const Tensor values = take(*proto.mutable_values())->tensor();
  const Tensor indices = take(*proto.mutable_indices())->tensor();
  const Tensor dense = Tensor::empty(values.dtype(), {proto.dims().begin(), proto.dims().end()});

  // An index is either one position in the flattened tensor, or one for each axis.
  const Shape extents = indices.rank() == 2 ? dense.shape() : Shape{dense.size()};
  if (indices.dtype() != DType::Int64 || indices.size() != values.size() * length(extents)) {
    fail<ModelError>("sparse indices {} do not suit values {} of {}", indices.describe(),
                     values.describe(), dense.describe());
  }
  auto* elements = static_cast<std::byte*>(dense.data());
  std::fill_n(elements, dense.bytes(), std::byte{});
  const size_t width = size_of(dense.dtype());
  const int64_t* index = indices.values<int64_t>().data();
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t position = 0;
    for (const int64_t extent : extents) {
      if (*index < 0 || *index >= extent) {
        fail<ModelError>("sparse index {} is out of range for {}", *index, dense.describe());
      }
      position = position * extent + *index++;
    }
    std::memcpy(elements + position * width, static_cast<std::byte*>(values.data()) + i * width,
                width);
  }
  return std::make_shared<Weight>(dense);
}

proto::TensorProto to_proto(const Tensor& dense) {
  proto::TensorProto proto;
  proto.set_data_type(static_cast<int>(dense.dtype()));
  proto.mutable_dims()->Add(dense.shape().begin(), dense.shape().end());
  const auto* elements = static_cast<const char*>(dense.data());
  const int bits = bits_of(dense.dtype());
  std::string& packed = *proto.mutable_raw_data();
  if (bits >= 8) {
    packed.assign(elements, dense.bytes());
    return proto;
  }
  packed.resize(packed_size(dense.dtype(), dense.size()));
  for (int64_t i = 0, count = dense.size(); i < count; ++i) {
    const auto [byte, shift] = std::div(i * bits, int64_t{8});
    const int code = (elements[i] & ((1 << bits) - 1)) << shift;
    packed[byte] = static_cast<char>(packed[byte] | code);
    if (shift + bits > 8) packed[byte + 1] = static_cast<char>(code >> 8);
  }
  return proto;
}

}  // namespace onnxfuse::model
