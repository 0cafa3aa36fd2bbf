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
    strides[kRank - 1 - axis] = layout.strides[axis] * sizeof(uint16_t);
  }
  const std::array<cuuint32_t, kRank> box{kStripColumns, static_cast<cuuint32_t>(layout.tile_rows),
                                          1, 1};
  const std::array<cuuint32_t, kRank> steps{1, 1, 1, 1};
  check(driver().cuTensorMapEncodeTiled(
            &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, kRank, std::bit_cast<void*>(address),
            sizes.data(), strides.data() + 1, box.data(), steps.data(),
            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describing an array for bulk copies");
}

}  // namespace

std::vector<void*> Parameters::pointers() {
  std::vector<void*> pointers(words_.size());
  for (size_t i = 0; i < words_.size(); ++i) pointers[i] = &words_[i];
  for (size_t i = 0; i < tiled_.size(); ++i) {
    const auto& [position, layout] = tiled_[i];
    encode(maps_[i], layout, words_[position]);
    pointers[position] = &maps_[i];
  }
  return pointers;
}

}  // namespace onnxfuse::backend::cuda
