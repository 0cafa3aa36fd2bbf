#pragma once

#include "backend/launch.h"
#include "compiler/plan/implementation.h"
#include "core/util.h"

namespace onnxfuse::backend {

using compiler::Implementation;

/// An implementation, and how to launch a call for which the compiler has chosen it.
struct TableRow {
  Implementation rules;

  /// Null for a row that turns its calls into other primitives.
  std::function<LaunchPtr(const Call&, const Binder&)> bind;
};

/// A back end's products, convolutions and attention, best first.
using Table = std::vector<TableRow>;

inline std::vector<Implementation> rules_of(const Table& table) {
  return map_to_vector(table, std::mem_fn(&TableRow::rules));
}

}  // namespace onnxfuse::backend
