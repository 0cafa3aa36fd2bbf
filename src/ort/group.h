#pragma once

#include "ort/boundary.h"
#include "runtime/session/session_core.h"

namespace onnxfuse::ort {

/// Claimed nodes as one session of ours, which ONNX Runtime calls as one node.
class Group : public OrtNodeComputeInfo {
 public:
  Group(Ort::ConstGraph graph, Ort::ConstNode fused, const Options& options);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  const runtime::SessionCore& session() const { return session_; }

 private:
  void compute(Ort::KernelContext context);

  runtime::SessionCore session_;
  RunOptions run_options_;
};

}  // namespace onnxfuse::ort
