#include "backend/space.h"

#include "core/util.h"

namespace onnxfuse::backend {

Space::Space(const Kernel& kernel, const ir::Sizes& sizes) {
  for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
    axes.push_back({sizes(kernel.axes[axis].extent), kernel.axes[axis].is_reduced,
                    map_to_vector(kernel.accesses, [&](const Access& access) {
                      return sizes(access.strides[axis]);
                    })});
  }
}

int64_t Space::size(bool reduced) const {
  int64_t size = 1;
  for (const Axis& axis : axes) size *= axis.is_reduced == reduced ? axis.extent : 1;
  return size;
}

double Space::footprint(const Kernel& kernel, int access) const {
  if (kernel.accesses[access].buffer == Access::kNoBuffer) return 0;
  double visited = 1;
  double reach = 1;
  for (const Axis& axis : axes) {
    if (axis.strides[access] == 0) continue;
    visited *= static_cast<double>(axis.extent);
    reach +=
        static_cast<double>(std::abs(axis.strides[access]) * std::max<int64_t>(axis.extent - 1, 0));
  }
  return std::min(visited, reach) * static_cast<double>(size_of(kernel.accesses[access].type));
}

int Space::innermost(int access) const {
  int best = -1;
  for (int axis = 0; axis < length(axes); ++axis) {
    const int64_t stride = std::abs(axes[axis].strides[access]);
    if (stride == 0 || axes[axis].extent == 1) continue;
    if (best < 0 || stride <= std::abs(axes[best].strides[access])) best = axis;
  }
  return best;
}

std::vector<int> Space::by_stride(int access) const {
  const auto stride = [&](int axis) { return std::abs(axes[axis].strides[access]); };
  std::vector<int> order = integers(0, length(axes));
  std::erase_if(order, [&](int axis) { return stride(axis) == 0 || axes[axis].extent == 1; });
  std::ranges::stable_sort(order, {}, stride);
  return order;
}

}  // namespace onnxfuse::backend
