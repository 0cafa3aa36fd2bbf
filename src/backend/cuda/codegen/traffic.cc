#include "backend/cuda/codegen/traffic.h"

#include <ranges>

#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

// A scattered store costs more than a scattered load, so it leads among accesses of one size.
constexpr double kStoreWeight = 1.5;

// An access this many times smaller than the lead is reread from a cache. It lies between a store's
// extra weight and the least broadcast, which is by 2.
constexpr double kLightRatio = 1.75;

// By the axes that each access walks, not by today's sizes, which would make the choice flicker.
std::vector<double> weigh_accesses(const Kernel& kernel, const Space& space) {
  std::vector<double> weights(kernel.accesses.size());
  for (const Instruction& instruction : kernel.code) {
    const bool is_store = instruction.kind == Instruction::Kind::Store;
    if (!is_store && instruction.kind != Instruction::Kind::Load) continue;
    double weight = is_store && !kernel.has_reduction() ? kStoreWeight : 1;
    for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
      if (space.axes[axis].strides[instruction.access] == 0) continue;
      weight *= static_cast<double>(kernel.axes[axis].extent.estimate());
    }
    weights[instruction.access] = weight;
  }
  return weights;
}

}  // namespace

Traffic::Traffic(const Kernel& kernel, const Space& space) {
  for (const Instruction& instruction : kernel.code) {
    if (instruction.kind == Instruction::Kind::Store) stores.push_back(instruction.access);
  }
  const std::vector<double> weights = weigh_accesses(kernel, space);
  lead = static_cast<int>(std::ranges::max_element(weights) - weights.begin());
  const int inner = space.innermost(lead);
  for (int access = 0; access < length(weights); ++access) {
    if (weights[access] * kLightRatio < weights[lead]) continue;
    heavy.push_back(access);
    const auto bytes = static_cast<int>(size_of(kernel.accesses[access].type));
    element_bytes = std::max(element_bytes, bytes);
    if (!contains(stores, access)) loaded_bytes += bytes;
    const int own = space.innermost(access);
    if (crossing == kNone && inner >= 0 && own >= 0 && own != inner &&
        space.axes[inner].strides[access] != 0)
      crossing = access;
  }
  loaded_bytes = std::max(loaded_bytes, element_bytes);
  vector = kWordBytes / element_bytes;
}

std::vector<Stretch> stretches(const Kernel& kernel, const Space& space, int access,
                               const std::vector<int>& axes) {
  const Access& walk = kernel.accesses[access];
  std::vector<Stretch> found;
  for (const int axis : axes | std::views::reverse) {
    if (found.empty() || !known_equal(walk.strides[axis], walk.spans[found.back().axes.back()])) {
      found.push_back({.stride = space.axes[axis].strides[access]});
    }
    Stretch& stretch = found.back();
    stretch.axes.push_back(axis);
    stretch.extent *= space.axes[axis].extent;
    stretch.is_static &= kernel.axes[axis].extent.is_static();
    stretch.static_factor *= kernel.axes[axis].extent.known_factor();
  }
  if (found.empty()) found.emplace_back();
  return found;
}

}  // namespace onnxfuse::backend::cuda
