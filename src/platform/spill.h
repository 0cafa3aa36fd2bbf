#pragma once

#include <memory>
#include <span>

namespace onnxfuse {

/// A mapped copy of the bytes, in a file of the cache's folder that has no name and goes with the
/// mapping. It takes no memory that the system cannot have back. Null if it cannot be written.
std::shared_ptr<const void> spill(std::span<const std::byte> bytes);

}  // namespace onnxfuse
