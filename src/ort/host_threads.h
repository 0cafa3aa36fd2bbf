#pragma once

#include "ort/boundary.h"
#include "platform/thread_pool.h"

namespace onnxfuse::ort {

/// The pool of ONNX Runtime's session. With it a group obeys `intra_op_num_threads`, and has no
/// threads of its own to spin against the host's.
class HostThreads final : public BorrowedThreads {
 public:
  explicit HostThreads(Ort::KernelContext context) : context_(context) {}

  void run(int64_t count, const void* task, Workers::Call call) const override;

 private:
  Ort::KernelContext context_;
};

}  // namespace onnxfuse::ort
