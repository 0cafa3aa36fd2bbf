#pragma once

#include <memory>

#include "onnxfuse/state.h"
#include "runtime/session/state_set.h"

namespace onnxfuse {

class [[gnu::visibility("hidden")]] State::Impl {
 public:
  Impl(std::shared_ptr<runtime::SessionCore> core, StatePairs given,
       std::optional<int64_t> capacity);

  std::shared_ptr<runtime::SessionCore> session;
  StatePairs pairs;
  runtime::StateSet states;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
};

}  // namespace onnxfuse
