// What the launches of our own products are made of.
#pragma once

#include "backend/cuda/codegen/traffic.h"
#include "backend/cuda/gemm/epilogue_source.h"
#include "backend/cuda/gemm/product_abi.cuh"

namespace onnxfuse::backend::cuda {

bool may_round_to_tf32(const ir::Primitive& product, const Setting& setting);

/// A matmul or a convolution at concrete sizes, as matrices of rows times matrices of columns.
class BoundProduct {
 public:
  struct Operand {
    Array array;  // [outer, inner, lines, length].
    /// Whether each line runs across the depth, rather than along it.
    bool is_transposed = false;
    /// Where it is copied to first, if loaders cannot take it as it lies.
    std::optional<Scratch> bounce;
  };

  BoundProduct(const Call& call, const Binder& binder, const Setting& setting,
               bool takes_transposed);

  bool is_coded() const { return coding.bits != 0; }
  /// Whether rows of float32 meet codes, which only the kernel for few rows does.
  bool scales_sums() const { return is_coded() && left.array.type == DType::Float32; }
  bool is_float8() const { return kTensorFloat8s.has(left.array.type); }
  int64_t matrices() const { return left.array.shape[0] * right.array.shape[1]; }
  int64_t steps() const;

  /// The columns of a tile count those of both panels.
  int64_t count_tiles(int64_t tile_rows, int64_t tile_columns) const;

  /// With the steps of each tile shared out as evenly as `splits` allows.
  ProductSizes sizes(int64_t tile_rows, int64_t tile_columns, int64_t splits) const;

  /// Of a convolution.
  WindowLayout windows() const;

  /// Of an operand, as a pointer or for bulk copies of that many lines.
  static void add_operand(Arguments& arguments, const Operand& operand,
                          std::optional<int64_t> bulk_lines = {});

  /// The kernel whose source is `constants`, what all kernels share, and `code()`.
  FunctionPtr function(EpilogueSource& epilogue, const std::string& constants, int shared_bytes,
                       const std::function<std::string()>& code) const;

  /// `launch` has only the two operands as arguments so far.
  std::shared_ptr<KernelSequence> finish(KernelLaunch launch, const EpilogueSource& epilogue,
                                         const ProductSizes& sizes, int64_t partial_bytes,
                                         std::string schedule) const;

  /// For kernels that give it runs of columns.
  EpilogueSource& staged_epilogue() const;

  const Call& call;
  const Binder& binder;
  const Setting& setting;
  const ir::Conv* conv;
  ir::Coding coding;
  std::string_view left_type;  // In device code.
  std::string_view right_type;
  int64_t panels;
  int64_t rows = 0;
  int64_t columns = 0;  // Of one panel.
  int64_t depth = 0;
  Operand left;
  Operand right;

 private:
  void describe_matmul(bool takes_transposed);
  void describe_convolution();
  void describe_windows(ProductSizes& sizes) const;
  void realign(Operand& operand);

  std::vector<KernelLaunch> copies_;
  int64_t scratch_bytes_ = 0;
};

std::shared_ptr<KernelSequence> bind_wgmma_product(const Call& call, const Binder& binder,
                                                   const Setting& setting);
std::shared_ptr<KernelSequence> bind_mma_product(const Call& call, const Binder& binder,
                                                 const Setting& setting);

inline constexpr int64_t kFewRows = 32;
bool suits_few_rows(const BoundProduct& at);
std::shared_ptr<KernelSequence> bind_few_rows(const BoundProduct& at);

}  // namespace onnxfuse::backend::cuda
