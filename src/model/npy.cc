#include "model/npy.h"

#include <charconv>
#include <cstring>

#include "core/dtype.h"
#include "core/fail.h"
#include "core/storage.h"
#include "core/util.h"

namespace onnxfuse::model {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// As in "f4". Empty for the types that NumPy itself lacks.
std::string type_code(DType type) {
  if (!kComputable.has(type) || type == DType::BFloat16) return "";
  const char kind = is_float(type)        ? 'f'
                    : kSigned.has(type)   ? 'i'
                    : kUnsigned.has(type) ? 'u'
                                          : 'b';
  return fmt::format("{}{}", kind, size_of(type));
}

// The header is a Python dictionary. This is its text from the value of `key` on.
std::string_view field(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  const size_t value = header.find_first_not_of(": ", colon);
  if (value == std::string_view::npos) fail<InputError>("its header has no {}", quote(key));
  return header.substr(value);
}

Shape parse_shape(std::string_view text) {
  const size_t close = text.find(')');
  if (text[0] != '(' || close == std::string_view::npos) fail<InputError>("its shape is damaged");
  Shape shape;
  // Python 2 wrote an L after long integers.
  for (size_t at = 1; (at = text.find_first_not_of(", L", at)) < close;) {
    const auto [stop, error] = std::from_chars(&text[at], &text[close], shape.emplace_back());
    if (error != std::errc{}) fail<InputError>("its shape is damaged");
    at = stop - text.data();
  }
  return shape;
}

std::pair<std::string_view, std::string_view> split_header(std::string_view file) {
  constexpr size_t kLengthOffset = 8;
  if (!file.starts_with(kMagic) || file.size() < kLengthOffset + 4) {
    fail<InputError>("it is not a .npy file; write one with numpy.save");
  }
  const int version = static_cast<unsigned char>(file[kMagic.size()]);
  if (version < 1 || version > 3) fail<InputError>("its format version, {}, is unknown", version);
  const size_t width = version == 1 ? 2 : 4;
  uint32_t size = 0;
  std::memcpy(&size, &file[kLengthOffset], width);
  file.remove_prefix(kLengthOffset + width);
  if (size > file.size()) fail<InputError>("it is truncated within its header");
  return {file.substr(0, size), file.substr(size)};
}

DType parse_type(std::string_view descriptor) {
  for (const DType type : all_dtypes()) {
    if (descriptor.size() > 1 && descriptor.substr(1) == type_code(type)) return type;
  }
  fail<InputError>("its type {} is not a number or bool; save such tensors as .pb files",
                   quote(descriptor));
}

}  // namespace

Tensor parse_npy(std::string_view file) {
  const auto [header, data] = split_header(file);
  const std::string_view quoted = field(header, "descr");
  const std::string_view descriptor = quoted.substr(1, quoted.find(quoted[0], 1) - 1);
  const DType type = parse_type(descriptor);
  const Shape shape = parse_shape(field(header, "shape"));
  const Tensor stored = Tensor::copy_of(type, shape, std::as_bytes(std::span(data)));

  if (descriptor[0] == '>') {
    auto* bytes = static_cast<std::byte*>(stored.data());
    for (size_t at = 0, end = stored.bytes(); at < end; at += size_of(type)) {
      std::reverse(bytes + at, bytes + at + size_of(type));
    }
  }
  if (!field(header, "fortran_order").starts_with("True")) return stored;
  Shape strides = dense_strides(Shape(shape.rbegin(), shape.rend()));
  std::ranges::reverse(strides);
  return dense_copy(
      Tensor::wrap(type, shape, stored.data(), {}, strides, Storage::owner_of(stored)));
}

std::string npy_header(const Tensor& dense) {
  const std::string code = type_code(dense.dtype());
  if (code.empty()) {
    fail<InputError>("a .npy file cannot hold {}; use a .pb file", name_of(dense.dtype()));
  }
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   code, join(dense.shape(), ", "), dense.rank() == 1 ? "," : "");
  constexpr int kPreamble = 10;
  constexpr int kAlignment = 64;
  header.resize(round_up(kPreamble + length(header) + 1, kAlignment) - kPreamble - 1, ' ');
  header += '\n';
  const auto size = static_cast<uint16_t>(header.size());
  return std::string(kMagic) + '\1' + '\0' + static_cast<char>(size & 0xFF) +
         static_cast<char>(size >> 8) + header;
}

}  // namespace onnxfuse::model
