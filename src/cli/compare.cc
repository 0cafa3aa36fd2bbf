#include "cli/compare.h"

#include <fmt/core.h>

#include <cmath>
#include <cstring>

namespace onnxfuse::cli {

bool is_real(DType type) {
  return type == DType::Float16 || type == DType::BFloat16 || type == DType::Float32 ||
         type == DType::Float64;
}

std::optional<std::string> find_difference(const Tensor& actual, const Tensor& expected,
                                           double rtol, double atol) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return fmt::format("it is {}, not {}", actual.describe(), expected.describe());
  }
  const Tensor ours = actual.to(Device::cpu());
  const Tensor theirs = expected.to(Device::cpu());
  const std::vector<double> a = ours.to_doubles();
  const std::vector<double> b = theirs.to_doubles();
  const size_t width = size_of(ours.dtype());
  const auto agrees = [&](size_t i) {
    if (!is_real(ours.dtype())) {
      return std::memcmp(static_cast<char*>(ours.data()) + i * width,
                         static_cast<char*>(theirs.data()) + i * width, width) == 0;
    }
    if (!std::isfinite(b[i])) return a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]));
    return std::abs(a[i] - b[i]) <= atol + rtol * std::abs(b[i]);
  };
  size_t count = 0;
  size_t first = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (!agrees(i) && count++ == 0) first = i;
  }
  if (count == 0) return std::nullopt;
  return fmt::format("{} of {} elements differ; element {} is {}, not {}", count, a.size(), first,
                     a[first], b[first]);
}

std::optional<std::string> find_difference(const Value& actual, const Value& expected, double rtol,
                                           double atol) {
  const auto tensors_of = [](const Value& value) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) return Sequence{*tensor};
    return std::holds_alternative<Sequence>(value) ? std::get<Sequence>(value) : Sequence{};
  };
  const Sequence ours = tensors_of(actual);
  const Sequence theirs = tensors_of(expected);
  if (ours.size() != theirs.size())
    return fmt::format("it has {} tensors, not {}", ours.size(), theirs.size());
  for (size_t i = 0; i < ours.size(); ++i) {
    if (auto difference = find_difference(ours[i], theirs[i], rtol, atol)) return difference;
  }
  return std::nullopt;
}

}  // namespace onnxfuse::cli
