#pragma once

#include <fmt/core.h>

#include <string>

#include "onnxfuse/dtype.h"

namespace onnxfuse::backend::cuda {

/// The name of an element type in device code.
std::string_view device_type(DType type);

/// Builds indented source. Nothing from a model but numbers ever goes into it.
class SourceWriter {
 public:
  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_.append(2 * depth_, ' ');
    text_ += fmt::format(format, std::forward<Args>(args)...);
    text_ += '\n';
  }

  /// `head`, and then in braces what `body` writes.
  template <typename Body>
  void block(const std::string& head, Body body) {
    line("{}{}{{", head, head.empty() || head.ends_with(' ') ? "" : " ");
    ++depth_;
    body();
    --depth_;
    line("}}");
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  size_t depth_ = 0;
};

}  // namespace onnxfuse::backend::cuda
