// onnxfuse as an execution provider for ONNX Runtime.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "onnxfuse/export.h"

namespace onnxfuse {

inline constexpr const char* kProviderName = "OnnxFuseExecutionProvider";

/// The library to register with ONNX Runtime, which is this one. Throws `Error` if it was built
/// without ONNX Runtime's headers.
ONNXFUSE_API std::filesystem::path provider_library_path();

/// Throws the `InputError` that the provider would.
ONNXFUSE_API void check_provider_option(std::string_view name, std::string_view value);

/// Over all the sessions of ONNX Runtime in this process.
struct ProviderStats {
  int64_t runs = 0;           ///< Of claimed groups, ever.
  int64_t groups_held = 0;    ///< By the sessions that are open.
  int64_t nodes_held = 0;     ///< In those groups.
  int64_t graph_replays = 0;  ///< By those groups.
};

ONNXFUSE_API ProviderStats provider_stats();

}  // namespace onnxfuse
