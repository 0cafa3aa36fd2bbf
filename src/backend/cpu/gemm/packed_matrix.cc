#include "backend/cpu/gemm/packed_matrix.h"

#include <cstring>

#include "backend/cpu/simd/routines.h"
#include "core/storage.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

// A large weight is packed in slices, so that its file's pages are never all resident beside it.
constexpr int64_t kSliceBytes = 16 << 20;

// Whether the matrix holds each element of a dense tensor of `size` exactly once.
bool covers(const MatrixLayout& layout, int64_t size) {
  std::vector<std::pair<int64_t, int64_t>> axes{{layout.column_stride, layout.columns},
                                                {layout.group_stride, layout.groups}};
  for (size_t i = 0; i < layout.depth_shape.size(); ++i) {
    axes.emplace_back(layout.depth_strides[i], layout.depth_shape[i]);
  }
  std::ranges::sort(axes);
  int64_t covered = 1;
  for (const auto& [stride, extent] : axes) {
    if (extent != 1 && stride != covered) return false;
    covered *= extent;
  }
  return covered == size;
}

}  // namespace

int64_t MatrixLayout::depth() const { return product_of(depth_shape); }

Panels::Panels(MatrixLayout layout, int64_t width, int64_t unit, int64_t depth_unit,
               bool has_outliers)
    : layout_(std::move(layout)),
      width_(width),
      unit_(unit),
      has_outliers_(has_outliers),
      count_(ceil_div(layout_.columns, width_)),
      depth_(round_up(layout_.depth(), depth_unit)),
      depth_bytes_((depth_ + (has_outliers ? Outliers::extra_depth(depth_) : 0)) *
                   static_cast<int64_t>(size_of(layout_.type))),
      group_bytes_(round_up(layout_.columns, unit_) * depth_bytes_) {}

// Visits the panel in pieces that are plain matrices, each with its offsets in the matrix and
// panel.
template <typename Visit>
void Panels::for_each_run(int64_t group, int64_t panel, Visit visit) const {
  const auto width = static_cast<int64_t>(size_of(layout_.type));
  const int64_t run = layout_.depth_shape.back();
  for (int64_t first = 0; first < layout_.depth(); first += run) {
    int64_t offset = group * layout_.group_stride + first_column(panel) * layout_.column_stride;
    for (int64_t axis = length(layout_.depth_shape) - 1, rest = first; axis >= 0; --axis) {
      offset += rest % layout_.depth_shape[axis] * layout_.depth_strides[axis];
      rest /= layout_.depth_shape[axis];
    }
    visit(Transfer{.rows = run,
                   .columns = columns(panel),
                   .row_bytes = layout_.depth_strides.back() * width,
                   .column_bytes = layout_.column_stride * width},
          offset * width, first * stride(panel) * width);
  }
}

void Panels::pack(const std::byte* matrix, int64_t group, int64_t panel, std::byte* packed) const {
  const size_t width = size_of(layout_.type);
  const size_t used = columns(panel) * width;
  const size_t padded = stride(panel) * width;
  const size_t filled = layout_.depth() * padded;
  std::memset(packed + filled, 0, depth_bytes_ * stride(panel) - filled);
  // A gather may write past its end, so it goes through memory that has slack.
  constexpr int64_t kChunk = 64;
  alignas(kVectorBytes) std::array<std::byte, (kChunk * 4 + 1) * kVectorBytes> chunk;
  const TransferRoutine gather = find_gather(width);
  for_each_run(group, panel, [&](Transfer run, int64_t from, int64_t to) {
    for (int64_t left = run.rows; left > 0; left -= kChunk, from += kChunk * run.row_bytes) {
      run.rows = std::min(left, kChunk);
      run.memory = const_cast<std::byte*>(matrix) + from;
      const bool is_direct = used == padded && run.column_bytes != 0;
      run.dense = is_direct ? packed + to : chunk.data();
      gather(run);
      for (int64_t row = 0; row < run.rows && !is_direct; ++row) {
        std::memcpy(packed + to + row * padded, &chunk[row * used], used);
        std::memset(packed + to + row * padded + used, 0, padded - used);
      }
      to += run.rows * static_cast<int64_t>(padded);
    }
  });
  if (has_outliers_) outliers(panel, packed).find();
}

void Panels::unpack(const std::byte* packed, int64_t group, int64_t panel,
                    std::byte* matrix) const {
  const size_t width = size_of(layout_.type);
  const TransferRoutine scatter = find_scatter(width);
  for_each_run(group, panel, [&](Transfer run, int64_t to, int64_t from) {
    for (int64_t row = 0, rows = std::exchange(run.rows, 1); row < rows; ++row) {
      run.dense = const_cast<std::byte*>(packed) + from + row * stride(panel) * width;
      run.memory = matrix + to + row * run.row_bytes;
      scatter(run);
    }
  });
}

namespace {

Weight::Form pack_weight(const WeightPtr& weight, int64_t offset, const Panels& panels,
                         ThreadPool& pool) {
  const Tensor original = weight->tensor();
  auto form = std::make_shared<const Tensor>(Tensor::empty(DType::UInt8, {panels.bytes()}));
  auto* const packed = static_cast<std::byte*>(form->data());
  const int64_t count = panels.layout().groups * panels.count();
  const int64_t slice = ceil_div(count, 1 + panels.bytes() / kSliceBytes);
  for (int64_t first = 0; first < count; first += slice) {
    const auto pack = [&](int64_t begin, int64_t end) {
      for (int64_t i = first + begin; i < first + end; ++i) {
        const auto [group, panel] = std::div(i, panels.count());
        panels.pack(static_cast<std::byte*>(original.data()) + offset, group, panel,
                    packed + panels.offset(group, panel));
      }
    };
    pool.run_ranges(std::min(slice, count - first), static_cast<double>(panels.panel_bytes()),
                    pack);
    weight->evict_pages();
  }

  if (offset == 0 && covers(panels.layout(), original.size())) {
    weight->retire([panels, form, packed, count, shape = original.shape()] {
      Tensor restored = Tensor::empty(panels.layout().type, shape);
      for (int64_t i = 0; i < count; ++i) {
        const auto [group, panel] = std::div(i, panels.count());
        panels.unpack(packed + panels.offset(group, panel), group, panel,
                      static_cast<std::byte*>(restored.data()));
      }
      return restored;
    });
  }
  return form;
}

}  // namespace

std::optional<Tensor> PackedWeights::find(
    const Region& region, const Binder& binder, const Panels& panels,
    const std::function<Weight::Form(const WeightPtr&, int64_t)>& make) {
  const WeightPtr& weight = binder.weight(region.buffer);
  const ir::Dims dims = concatenated(concatenated(region.shape, region.strides), {region.offset});
  if (!weight || !std::ranges::all_of(dims, &ir::Dim::is_static)) return std::nullopt;
  const int64_t offset = binder.sizes()(region.offset) * static_cast<int64_t>(size_of(region.type));
  return packed_.get(weight, {offset, panels}, panels.bytes(),
                     [&] { return make(weight, offset); });
}

std::optional<Tensor> PackedWeights::find_or_pack(const Region& region, const Binder& binder,
                                                  const Panels& panels, ThreadPool& pool) {
  return find(region, binder, panels, [&](const WeightPtr& weight, int64_t offset) {
    return pack_weight(weight, offset, panels, pool);
  });
}

std::optional<Tensor> PackedWeights::find_or_make(
    const Region& region, const Binder& binder, const Panels& panels,
    const std::function<Weight::Form(const std::byte*)>& make) {
  return find(region, binder, panels, [&](const WeightPtr& weight, int64_t offset) {
    Weight::Form form = make(static_cast<const std::byte*>(weight->tensor().data()) + offset);
    weight->evict_pages();
    return form;
  });
}

}  // namespace onnxfuse::backend::cpu
