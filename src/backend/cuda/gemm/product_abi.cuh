// What the host tells the kernels of products. Like abi.cuh, both sides read this text.
#ifndef __CUDACC_RTC__
#pragma once
#include "backend/cuda/runtime/prelude/abi.cuh"
namespace onnxfuse::backend::cuda {
#endif

/// A step of a main loop takes this much of each row and each column, whatever their type.
inline constexpr int kStepBytes = 128;

/// Quantised weights are packed in strips of this many columns, and steps of this depth.
inline constexpr int kStripWidth = 16;
inline constexpr int kCodedDepth = 64;

/// What a warp passes its products through on their way to the epilogue: 16 padded rows.
inline constexpr int kStagingBytes = 16 * (256 + 16);

/// Neighbouring tasks share this many tiles of rows, which so stay in the L2 cache.
inline constexpr int kSwathTiles = 8;

inline constexpr int kMostWindowAxes = 3;

/// In bytes, for [outer, inner, rows or columns, depth].
struct MatrixStrides {
  long long outer;
  long long inner;
  long long line;
};

struct WindowAxis {
  Divisor positions;  // Of the result.
  Divisor taps;
  int size;  // Of the image.
  int stride;
  int dilation;
  int before;
};

struct ProductSizes {
  int rows;     // Of one matrix.
  int columns;  // Of one panel of one matrix.
  int depth_bytes;
  int steps;
  int copied_rows;  // By a bulk copy, for which rows that do not exist are slow.
  MatrixStrides left;
  MatrixStrides right;

  // A task is one split of the depth for one tile.
  unsigned tasks;
  int split_steps;
  Divisor splits;
  Divisor inner_matrices;
  Divisor matrix_tiles;
  Divisor swath_tiles;
  Divisor last_swath_height;
  unsigned whole_swaths;

  Divisor tap_words;                 // Of 16 bytes, in one pixel of one group.
  WindowAxis axes[kMostWindowAxes];  // NOLINT(modernize-avoid-c-arrays)
};

#ifndef __CUDACC_RTC__
}  // namespace onnxfuse::backend::cuda
#endif
