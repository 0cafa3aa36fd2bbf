// The CPU's products.
#pragma once

#include "backend/cpu/gemm/byte_products.h"
#include "backend/cpu/gemm/gemm_kernel.h"
#include "backend/table.h"

namespace onnxfuse::backend::cpu {

TableRow byte_product_row(const ByteKernel& kernel, ThreadPool& pool, PackedWeights& packed);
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

/// The right operand is packed from any strides, but the rows are read where they are.
bool gemm_reads_in_place(int operand, const Region& region);

/// The call with its first operand in a compute type. A kernel converts only its panels.
ir::Value with_wide_rows(ir::Value call);

}  // namespace onnxfuse::backend::cpu
