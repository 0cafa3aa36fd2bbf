#pragma once

#include "compiler/plan/padding.h"
#include "runtime/script/script.h"
#include "runtime/trace/importer.h"

namespace onnxfuse::runtime {

/// Makes the results of the last stage zero wherever the mask is, which is all that leaves the
/// compiler free to skip padding. `slots` are those of the results.
void zero_padding(ops::Data& results, const Slots& slots, ir::Value mask, const Script& script,
                  int mask_slot);

/// Brings in the tables of tokens, if the store has any.
std::optional<compiler::Padding> import_padding(ir::Value mask, Importer& importer);

}  // namespace onnxfuse::runtime
