#pragma once

#include "core/lru_cache.h"
#include "runtime/session/session_core.h"
#include "serving/batching/request.h"

namespace onnxfuse::batching {

/// Finds the shapes that a request's results would have if it ran alone, to which its part of a
/// batch is cut. They come from the trace, so they need not be declared, and may be any function of
/// the inputs' sizes.
class ResultShapes {
 public:
  using Shapes = std::shared_ptr<const std::vector<Shape>>;

  explicit ResultShapes(runtime::SessionCore& session) : session_(session) {}

  /// Null if they are not known, or do not all begin with the request's rows. Throws if the model
  /// does not take the request's shapes.
  Shapes of(const Request& request, const RunOptions& options);

 private:
  static constexpr size_t kMostKept = 4096;

  std::optional<std::vector<Shape>> as_declared(const Request& request) const;

  runtime::SessionCore& session_;
  LruCache<std::string, Shapes> kept_{kMostKept};
  std::string key_;
};

}  // namespace onnxfuse::batching
