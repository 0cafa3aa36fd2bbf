#pragma once

#include <functional>

namespace onnxfuse {

/// Runs a job at a low priority, on threads that last only while there are jobs. Nothing may
/// depend on it: what it throws is ignored, and a process that exits drops those not yet begun.
void run_in_background(std::function<void()> job);

/// Whether the process is waiting for the jobs that have begun, in order to exit.
bool is_exiting();

}  // namespace onnxfuse
