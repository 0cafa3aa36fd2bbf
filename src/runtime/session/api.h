#pragma once

#include "model/skeleton.h"
#include "runtime/session/session_core.h"

namespace onnxfuse {

class [[gnu::visibility("hidden")]] Session::Impl : public runtime::SessionCore {
 public:
  Impl(const model::Model& model, const Options& options)
      : SessionCore(model, options), skeleton(model.skeleton), metadata(model.metadata) {}

  std::shared_ptr<model::Skeleton> skeleton;
  ModelMetadata metadata;
};

}  // namespace onnxfuse
