#include "onnxfuse/device.h"

#include <charconv>

#include "core/fail.h"

namespace onnxfuse {

Device Device::parse(std::string_view text) {
  constexpr std::string_view kNumbered = "cuda:";
  if (text == "cpu") return cpu();
  if (text == "cuda") return cuda();
  if (text.starts_with(kNumbered)) {
    int index = -1;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data() + kNumbered.size(), end, index).ptr == end && index >= 0) {
      return cuda(index);
    }
  }
  fail<InputError>(R"(unknown device {}; use "auto", "cpu", "cuda" or "cuda:N")", quote(text));
}

std::string Device::name() const { return is_cpu() ? "cpu" : fmt::format("cuda:{}", index); }

std::string_view version() { return ONNXFUSE_VERSION; }

}  // namespace onnxfuse
