#pragma once

#include <string>

#include "cli/command.h"

namespace onnxfuse::cli {

/// Says on standard error how far a long task has come. On a terminal that is one line, which is
/// redrawn and at last erased. In a log it is a line now and then, and none for a short task.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  static bool is_on_terminal();

  void show(double fraction, const std::string& detail);

 private:
  Stopwatch watch_;
  double next_ms_ = is_on_terminal() ? 0 : 1000;
  bool is_drawn_ = false;
};

}  // namespace onnxfuse::cli
