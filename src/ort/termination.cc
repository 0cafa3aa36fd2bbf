#include "ort/termination.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "core/fail.h"

namespace onnxfuse::ort {
namespace {

thread_local const OrtRunOptions* current_run = nullptr;

// The API can set the flag but not read it. So we set it in options of our own, and see which byte
// changes. It follows two integers and a string, and a map follows it.
std::optional<size_t> find_flag() {
  std::array<std::byte, 64> before{};
  Ort::RunOptions options;
  const auto* bytes = reinterpret_cast<const std::byte*>(static_cast<OrtRunOptions*>(options));
  std::memcpy(before.data(), bytes, before.size());
  options.SetTerminate();
  const auto* changed = std::mismatch(before.begin(), before.end(), bytes).first;
  return changed != before.end() ? std::optional(changed - before.begin()) : std::nullopt;
}

}  // namespace

void enter_run(const OrtRunOptions* options) { current_run = options; }

void check_termination() {
  static const std::optional<size_t> kOffset = find_flag();
  if (current_run == nullptr || !kOffset) return;
  if (reinterpret_cast<const volatile char*>(current_run)[*kOffset] != 0)
    fail<CancelledError>("the run was cancelled, for its terminate flag is set");
}

}  // namespace onnxfuse::ort
