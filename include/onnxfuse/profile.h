#pragma once

#include <string>
#include <vector>

#include "onnxfuse/export.h"
#include "onnxfuse/report.h"

namespace onnxfuse {

/// A step of a run, with its time.
struct TimedStep : StepReport {
  int64_t calls = 0;  ///< In one run. Bytes, operations and seconds cover them all.
  double seconds = 0;

  /// What the step would take at the device's measured rate of moving that much data, from
  /// whichever cache holds it, or of multiplying matrices. A step that beats those rates is its own
  /// roofline.
  double roofline_seconds = 0;

  double roofline_share() const { return seconds > 0 ? roofline_seconds / seconds : 0; }
};

struct ONNXFUSE_API Profile {
  std::string device;
  double bytes_per_second = 0;       ///< For data that no cache holds.
  double operations_per_second = 0;  ///< In the fastest type that the model multiplies in.
  std::vector<TimedStep> steps;      ///< In the order in which they first run.

  double seconds() const;

  /// By the time that each step takes beyond its roofline.
  std::vector<TimedStep> worst_first() const;

  std::string text() const;

  /// The steps end to end, in the Trace Event format that Perfetto opens.
  std::string trace() const;

  /// A page with a roofline plot and a sortable table, which refers to no other file.
  std::string html() const;
};

}  // namespace onnxfuse
