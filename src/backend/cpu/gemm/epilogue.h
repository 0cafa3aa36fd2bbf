#pragma once

#include "backend/cpu/gemm/finishing.h"
#include "backend/cpu/gemm/microkernel.h"
#include "backend/cpu/tile/tile_runner.h"

namespace onnxfuse::backend::cpu {

/// What finishes blocks of a call's products: a `Finishing` if that will do, or else a tile
/// program.
class Epilogue {
 public:
  /// A block has up to `rows` rows, which lie `stride` elements apart.
  Epilogue(const Kernel& kernel, const Binder& binder, int64_t rows, int64_t stride);

  static bool is_simple(const Kernel& kernel);

  /// See `Tiling::block_row_unit`.
  static int64_t row_unit(const Kernel& kernel, const Binder& binder) {
    return Tiling::block_row_unit(Space(kernel, binder.sizes()));
  }

  std::string loops_text() const { return program_ ? program_->loops_text() : ""; }

  /// One thread's use of it.
  class Runner {
   public:
    Runner(const Epilogue& epilogue, const Frame& frame);

    /// For products that belong at (`row`, `column`) of the result. They may be overwritten.
    void finish(std::byte* products, int64_t row, int64_t rows, int64_t column, int64_t columns);

    /// For a kernel that would do the same in its registers. Nothing unless the epilogue is simple.
    std::optional<Finishing> finishing_at(int64_t row, int64_t column) const;

    /// The matrices that it would read or write there.
    Matrices matrices_at(int64_t row, int64_t column) const;

   private:
    const Epilogue& epilogue_;
    const Frame& frame_;
    std::optional<TileRunner> tiles_;
  };

 private:
  struct Stream {
    Place place;
    int64_t element_bytes;
  };

  struct Simple {
    Finishing::Activation activation;
    std::optional<Place> bias;
    std::optional<Place> residual;
    Place result;
  };

  int64_t stride_;
  int64_t columns_;
  std::vector<Stream> streams_;
  std::optional<Simple> simple_;
  std::optional<TileProgram> program_;
};

}  // namespace onnxfuse::backend::cpu
