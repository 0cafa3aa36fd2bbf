// What the functions of the C API share. No exception leaves them.
#pragma once

#include <functional>
#include <span>

#include "core/fail.h"
#include "core/text_option.h"
#include "onnxfuse/c_api.h"

struct onnxfuse_tensor {
  explicit onnxfuse_tensor(onnxfuse::Tensor tensor)
      : value(std::move(tensor)), device(value.device().name()) {}

  onnxfuse::Tensor value;
  std::string device;
};

namespace onnxfuse::c_api {

/// For the exception that is being handled.
onnxfuse_error* current_error() noexcept;

template <typename Action>
onnxfuse_error* reporting(Action action) noexcept {
  try {
    action();
    return nullptr;
  } catch (...) {
    return current_error();
  }
}

template <typename T>
T* required(T* argument, std::string_view name) {
  if (argument == nullptr) fail<InputError>("{} is NULL", name);
  return argument;
}

template <typename T>
std::span<T> required(T* array, size_t count, std::string_view name) {
  return count == 0 ? std::span<T>() : std::span(required(array, name), count);
}

/// Hands the caller a new handle for what `make` gives.
template <typename Handle, typename Make>
onnxfuse_error* create(Handle** result, Make make) noexcept {
  return reporting([&] {
    required(result, "the place for the result");
    // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): it is reported.
    *result = new Handle{make()};
  });
}

inline const char* c_name_of(DType type) {
  return name_of(type).data();  // NOLINT(bugprone-suspicious-stringview-data-usage): a literal.
}

void for_each_option(const char* const* options, const std::function<void(const TextOption&)>& set);

/// False unless it is `device`, or one that the plugin has too.
bool set_device_or_session_option(Options& options, const TextOption& option);

Feeds to_feeds(const onnxfuse_feed* feeds, size_t count);

}  // namespace onnxfuse::c_api
