#pragma once

#include "compiler/plan/padding.h"
#include "runtime/script/script.h"
#include "runtime/trace/store.h"

namespace onnxfuse::runtime {

/// The slot of the input that `Options::skip_padding` names, or `kNoSlot` if it is empty.
int find_mask(const Script& script, const std::string& name);

/// Puts into the store the tables for a dense host mask, or removes them if every token or none is
/// to be computed. Gives how many are skipped. With `rounds`, some padding is computed too, so that
/// the counts of tokens are few and their bindings repeat.
int64_t store_token_tables(Store& store, const Tensor& mask, compiler::RowEnds ends, bool rounds);

}  // namespace onnxfuse::runtime
