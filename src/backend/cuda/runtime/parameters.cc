#include "backend/cuda/runtime/parameters.h"

#include "backend/cuda/runtime/prelude/abi.cuh"

namespace onnxfuse::backend::cuda {
namespace {

void encode(CUtensorMap& map, const TiledLayout& layout, uint64_t address) {
  constexpr int kRank = TiledLayout::kRank;
  std::array<cuuint64_t, kRank> sizes{};
  std::array<cuuint64_t, kRank> strides{};
  for (int axis = 0; axis < kRank; ++axis) {
    sizes[kRank - 1 - axis] = layout.shape[axis];
    strides[kRank - 1 - axis] = layout.strides[axis] * layout.element_bytes;
  }
  const CUtensorMapDataType type = layout.element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                   : layout.element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                               : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  const auto columns = static_cast<cuuint32_t>(2 * kStripColumns / layout.element_bytes);
  const auto rows = static_cast<cuuint32_t>(layout.tile_rows);
  const auto describe = [&](auto function, auto... box) {
    check(
        function(&map, type, kRank, std::bit_cast<void*>(address), sizes.data(), strides.data() + 1,
                 box..., CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describing an array for bulk copies");
  };
  std::array<cuuint32_t, kRank> steps{1, 1, 1, 1};
  if (!layout.windows) {
    return describe(driver().cuTensorMapEncodeTiled,
                    std::array<cuuint32_t, kRank>{columns, rows, 1, 1}.data(), steps.data());
  }
  const auto width_first = [](const Shape& pair) {
    return std::array{static_cast<int>(pair[1]), static_cast<int>(pair[0])};
  };
  std::ranges::copy(width_first(layout.windows->strides), steps.begin() + 1);
  describe(driver().cuTensorMapEncodeIm2col, width_first(layout.windows->first).data(),
           width_first(layout.windows->last).data(), columns, rows, steps.data());
}

}  // namespace

std::vector<void*> Parameters::pointers() {
  std::vector<void*> pointers(words_.size());
  for (size_t i = 0; i < words_.size(); ++i) pointers[i] = &words_[i];
  for (auto& [position, bytes] : records_) pointers[position] = bytes.data();
  for (size_t i = 0; i < tiled_.size(); ++i) {
    const auto& [position, layout] = tiled_[i];
    encode(maps_[i], layout, words_[position]);
    pointers[position] = &maps_[i];
  }
  return pointers;
}

}  // namespace onnxfuse::backend::cuda
