// What people most often pass in place of the file that is wanted, told by its first bytes.
#pragma once

#include <string_view>

namespace onnxfuse::model {

/// As many as are looked at.
inline constexpr size_t kTellingBytes = 4096;

inline constexpr std::string_view kLfsPointer =
    "it is a Git LFS pointer; fetch the real file with `git lfs pull`";

bool is_lfs_pointer(std::string_view file);

/// Why a file that protobuf refused is no model, and what to do.
std::string_view diagnose_model(std::string_view file);

}  // namespace onnxfuse::model
