// Which requests can be joined.
#pragma once

#include "runtime/script/script.h"
#include "serving/batching/request.h"

namespace onnxfuse::batching {

class Rules {
 public:
  /// Refuses a model that has no rows, and padding that does not suit it.
  Rules(const runtime::Script& script, const std::map<std::string, double>& pad);

  /// Fills in the kind, the parts and the rows. A request that the model cannot take is left to run
  /// alone, so that its error is the session's own.
  void classify(Request& request) const;

 private:
  std::map<std::string, InputRule> inputs_;
};

}  // namespace onnxfuse::batching
