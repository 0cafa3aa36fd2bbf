#include "cli/progress.h"

#include <unistd.h>

#include <algorithm>

namespace onnxfuse::cli {

ProgressLine::~ProgressLine() {
  if (is_drawn_) std::fputs("\r\033[K", stderr);
}

bool ProgressLine::is_on_terminal() {
  static const bool is_terminal = isatty(STDERR_FILENO) != 0;
  return is_terminal;
}

void ProgressLine::show(double fraction, const std::string& detail) {
  constexpr int kWidth = 20;
  const double now = watch_.milliseconds();
  if (now < next_ms_) return;
  next_ms_ = now + (is_on_terminal() ? 100 : 5000);
  is_drawn_ = is_on_terminal();
  const int filled = static_cast<int>(std::clamp(fraction, 0.0, 1.0) * kWidth);
  const std::string line =
      fmt::format("[{:#<{}}{:<{}}] {}", "", filled, "", kWidth - filled, detail);
  fmt::print(stderr, fmt::runtime(is_drawn_ ? "\r{}\033[K" : "{}\n"), line);
}

}  // namespace onnxfuse::cli
