// Options as the plugin and the C API take them: a name and some text.
#pragma once

#include <charconv>
#include <string_view>

#include "onnxfuse/session.h"

namespace onnxfuse {

struct TextOption {
  std::string_view kind;  // For messages, as in "provider option".
  std::string_view name;
  std::string_view value;

  [[noreturn]] void refuse(std::string_view wanted) const;
  [[noreturn]] void refuse_name(std::string_view known) const;

  template <typename Number>
  Number number(std::string_view wanted = "a number") const {
    Number parsed{};
    const char* const first = value.data();
    const char* const last = first + value.size();
    const auto [end, error] = std::from_chars(first, last, parsed);
    if (error != std::errc() || end != last) refuse(wanted);
    return parsed;
  }

  template <typename Integer>
  Integer positive() const {
    const auto parsed = number<Integer>("a positive integer");
    if (parsed < 1) refuse("a positive integer");
    return parsed;
  }

  bool flag() const;
};

inline constexpr std::string_view kSessionOptionNames =
    "threads, tf32, precision, weights, memory_limit and skip_padding";

/// False unless it is one of those.
bool set_session_option(Options& options, const TextOption& option);

void set_provider_option(Options& options, std::string_view name, std::string_view value);

}  // namespace onnxfuse
