// The pieces of a generated kernel that fit on one line.
//
// Within a patch, `i` counts kept positions, `u` unrolled patches and `j` swept positions. `k[i]`
// and `r[u]` are the indices on the two sides.
#pragma once

#include "backend/cuda/codegen/source_writer.h"
#include "backend/cuda/codegen/variant.h"

namespace onnxfuse::backend::cuda {

std::string text_of(Term term);
std::string literal(DType type, int64_t scalar);
std::string declaration(const Variant::Parameter& parameter, int position);

/// The offset for the index `first + within`, where `first` begins a patch.
std::string offset_along(const Addressing& addressing, const std::string& first,
                         const std::string& within);

/// A `Map` or `Narrow` of operands that are given as expressions. Those of a check follow the
/// `Control` and the origin.
std::string operation(const Kernel& kernel, int index, std::vector<std::string> operands);

/// The `text` of an operand, as the instruction at `index` must take it.
std::string as_operand_of(const Kernel& kernel, int index, int operand, const std::string& text);

/// The type of a reduction's partial result.
std::string partial_type(const Instruction& reduction, DType element);

}  // namespace onnxfuse::backend::cuda
