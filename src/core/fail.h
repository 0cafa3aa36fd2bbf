#pragma once

#include <fmt/core.h>

#include <source_location>
#include <string>
#include <string_view>
#include <utility>

#include "onnxfuse/error.h"

namespace onnxfuse {

template <typename E, typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw E(fmt::format(format, std::forward<Args>(args)...));
}

/// Reports a broken invariant as an `Error`, so that a bug of ours does not end the process.
[[noreturn]] void internal_error(std::string_view what,
                                 std::source_location where = std::source_location::current());

/// Text from a model or a user in double quotes, with controls and invalid UTF-8 escaped.
std::string quote(std::string_view text);

/// The same, without the quotes.
std::string printable(std::string_view text);

/// The elements of `items`, each passed through `show`, with `separator` between them.
template <typename Range, typename Show>
std::string join(const Range& items, std::string_view separator, Show show) {
  std::string text;
  for (bool first = true; const auto& item : items) {
    if (!std::exchange(first, false)) text += separator;
    text += show(item);
  }
  return text;
}

template <typename Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return fmt::format("{}", item); });
}

}  // namespace onnxfuse
