// The CPU's convolutions.
#pragma once

#include "backend/cpu/gemm/rows.h"
#include "backend/cpu/gemm/word_kernels.h"

namespace onnxfuse::backend::cpu {

TableRow word_convolution_row(const WordKernel& kernel, ThreadPool& pool, PackedWeights& packed);
TableRow depthwise_bytes_row(ThreadPool& pool, PackedWeights& packed);
TableRow depthwise_row(ThreadPool& pool, PackedWeights& packed);
TableRow winograd_row(ThreadPool& pool, PackedWeights& packed);
TableRow implicit_gemm_row(ThreadPool& pool, PackedWeights& packed);

// What those rows share.

/// The filters are packed from any strides, but the image is read where it is.
bool convolution_reads_in_place(int operand, const Region& region);

/// An implicit product of floats that keeps no copy of the filters.
LaunchPtr bind_unpacked_convolution(const Call& call, const Binder& binder, ThreadPool& pool,
                                    PackedWeights& packed);

}  // namespace onnxfuse::backend::cpu
