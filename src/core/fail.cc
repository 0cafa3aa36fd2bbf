#include "core/fail.h"

#include <fmt/format.h>

#include <filesystem>

namespace onnxfuse {

void internal_error(std::string_view what, std::source_location where) {
  fail<Error>("internal error at {}:{}: {}; this is a bug in onnxfuse, please report it",
              std::filesystem::path(where.file_name()).filename().string(), where.line(), what);
}

std::string quote(std::string_view text) { return fmt::format("{:?}", text); }

std::string printable(std::string_view text) {
  const std::string quoted = quote(text);
  return quoted.substr(1, quoted.size() - 2);
}

}  // namespace onnxfuse
