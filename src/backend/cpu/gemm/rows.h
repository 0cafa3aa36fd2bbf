// The CPU's products.
#pragma once

#include "backend/cpu/gemm/gemm_kernel.h"
#include "backend/cpu/gemm/word_kernels.h"
#include "backend/table.h"

namespace onnxfuse::backend::cpu {

TableRow word_product_row(const WordKernel& kernel, ThreadPool& pool, PackedWeights& packed);
TableRow bytes_by_nibbles_row(ThreadPool& pool, PackedWeights& packed);
TableRow quantized_weights_row(ThreadPool& pool, PackedWeights& packed);
TableRow gemm_row(ThreadPool& pool, PackedWeights& packed);

TableRow grouped_quantized_row(ThreadPool& pool, PackedWeights& packed);
TableRow grouped_gemm_row(ThreadPool& pool, PackedWeights& packed);

// What those rows share.

LaunchPtr bind_grouped_matmul(const Call& call, const Binder& binder, GemmKernel kernel,
                              ThreadPool& pool, PackedWeights& packed);

LaunchPtr bind_matmul(const Call& call, const Binder& binder, GemmKernel kernel, ThreadPool& pool,
                      PackedWeights& packed);

/// Whether the right operand lies in the model as it is multiplied.
bool has_stored_weights(ir::Value call);

/// The right operand is packed from any strides, but the rows are read where they are.
bool gemm_reads_in_place(int operand, const Region& region);

/// The call with its first operand in a compute type. A kernel converts only its panels.
ir::Value with_wide_rows(ir::Value call);

}  // namespace onnxfuse::backend::cpu
