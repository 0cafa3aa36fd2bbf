// The C boundary with ONNX Runtime, which no exception may cross.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "onnxfuse/error.h"

namespace onnxfuse::ort {

/// That of ONNX Runtime 1.24, whatever the headers' own.
inline constexpr uint32_t kApiVersion = 24;

inline constexpr uint32_t kNvidia = 0x10DE;

// Never ORT_EP_FAIL, after which the Python package would silently run again without us.
template <typename Action>
OrtStatus* guarded(Action action) noexcept {
  try {
    action();
    return nullptr;
  } catch (const InputError& error) {
    return Ort::GetApi().CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

/// Where a failure has no way out but a null result.
template <typename Action>
void quietly(Action action) noexcept {
  const Ort::Status ignored(guarded(action));
}

}  // namespace onnxfuse::ort
