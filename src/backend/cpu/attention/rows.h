// The CPU's attention.
#pragma once

#include "backend/table.h"
#include "platform/thread_pool.h"

namespace onnxfuse::backend::cpu {

TableRow blocked_attention_row(ThreadPool& pool);

}  // namespace onnxfuse::backend::cpu
