#pragma once

#include <chrono>

#include "core/fail.h"
#include "onnxfuse/session.h"

namespace onnxfuse::runtime {

/// Sends messages to the application, so no `Mutex` may be held meanwhile.
struct Log {
  decltype(Options::log) sink;

  template <typename... Args>
  void operator()(LogLevel level, fmt::format_string<Args...> format, Args&&... args) const {
    if (sink) sink(level, fmt::format(format, std::forward<Args>(args)...));
  }
};

inline double milliseconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

}  // namespace onnxfuse::runtime
