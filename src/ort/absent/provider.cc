// Stands in for the plugin where ONNX Runtime's headers were missing at build time.

#include "onnxfuse/provider.h"

#include "onnxfuse/error.h"

namespace onnxfuse {

std::filesystem::path provider_library_path() {
  throw Error(
      "this build of onnxfuse has no plugin, for ONNX Runtime's headers were not found; build "
      "again with a network, or with ORT_INCLUDE_DIR set to their folder");
}

ProviderStats provider_stats() { return {}; }

}  // namespace onnxfuse
