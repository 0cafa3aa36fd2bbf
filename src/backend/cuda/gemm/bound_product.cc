#include "backend/cuda/gemm/bound_product.h"

#include <fmt/format.h>

#include "backend/cuda/device_code.h"
#include "core/fail.h"
#include "core/storage.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

// Leaves room above the largest index for tiles that run past the end.
constexpr int64_t kLargestSide = (int64_t{1} << 31) - (1 << 16);

int64_t bytes_of(const Array& array, int64_t elements) {
  return elements * static_cast<int64_t>(size_of(array.type));
}

// An axis of one element gets a stride of 0, or for a line one that is whole words.
Array with_four_axes(Array array) {
  array.shape.insert(array.shape.begin(), 4 - array.shape.size(), 1);
  array.strides.insert(array.strides.begin(), 4 - array.strides.size(), 0);
  for (int axis = 0; axis < 2; ++axis) {
    if (array.shape[axis] == 1) array.strides[axis] = 0;
  }
  return array;
}

Array with_last_axes_swapped(Array array) {
  std::swap(array.shape[2], array.shape[3]);
  std::swap(array.strides[2], array.strides[3]);
  return array;
}

MatrixStrides strides_of(const Array& array) {
  return {bytes_of(array, array.strides[0]), bytes_of(array, array.strides[1]),
          bytes_of(array, array.strides[2])};
}

std::string_view operand_type(const Call& call, const Setting& setting) {
  const DType type = call.inputs[0].type;
  if (kTensorFloat8s.has(type)) return type == DType::Float8E4M3FN ? "e4m3" : "e5m2";
  return call.inputs[1].type == DType::Float32 && may_round_to_tf32(call.primitive, setting)
             ? "tf32"
             : device_type(type);
}

}  // namespace

bool may_round_to_tf32(const ir::Primitive& product, const Setting& setting) {
  const auto* conv = std::get_if<ir::Conv>(&product);
  return setting.allows_tf32 &&
         (conv ? !conv->is_exact
               : std::get<ir::MatMul>(product).accuracy != ir::MatMul::Accuracy::Exact);
}

BoundProduct::BoundProduct(const Call& call, const Binder& binder, const Setting& setting,
                           bool takes_transposed)
    : call(call),
      binder(binder),
      setting(setting),
      conv(std::get_if<ir::Conv>(&call.primitive)),
      coding(conv ? ir::Coding{} : std::get<ir::MatMul>(call.primitive).coding),
      left_type(operand_type(call, setting)),
      right_type(call.inputs[1].type == DType::Int8 ? "i8" : left_type),
      panels(compiler::EpilogueLayout(call, *call.epilogue).panels) {
  conv ? describe_convolution() : describe_matmul(takes_transposed);
  const int64_t largest = std::max(
      {matrices() * rows, left.array.shape[2], panels * columns, bytes_of(left.array, depth)});
  if (largest > kLargestSide)
    fail<InputError>("a product on the GPU takes fewer than 2^31 rows, columns and bytes of depth");
  realign(left);
  if (!is_coded()) realign(right);
}

void BoundProduct::describe_matmul(bool takes_transposed) {
  left.array = with_four_axes(binder.array(call.inputs[0]));
  right.array = with_last_axes_swapped(with_four_axes(binder.array(call.inputs[1])));
  rows = left.array.shape[2];
  columns = right.array.shape[2] / panels;
  depth = left.array.shape[3];
  if (!takes_transposed || !is_half(left.array.type) || is_coded()) return;
  const auto may_transpose = [](Operand& operand, const Region& region, int depth_axis) {
    operand.is_transposed =
        !region.is_contiguous(depth_axis) && region.is_contiguous(-3 - depth_axis);
    if (operand.is_transposed) operand.array = with_last_axes_swapped(operand.array);
  };
  may_transpose(left, call.inputs[0], -1);
  may_transpose(right, call.inputs[1], -2);
}

// The lines of an image are its pixels, and its matrices are its groups of channels.
void BoundProduct::describe_convolution() {
  const Array image = binder.array(call.inputs[0]);
  const Array filters = binder.array(call.inputs[1]);
  const int64_t channels = image.shape.back();
  const int64_t own_channels = filters.shape.back();
  const int64_t own_filters = filters.shape[0] / conv->groups;
  rows = product_of(binder.sizes()(call.outputs[0].shape)) / filters.shape[0];
  columns = own_filters / panels;
  depth = filters.size() / filters.shape[0];
  left.array = with_four_axes({image.place,
                               image.type,
                               {conv->groups, image.size() / channels, own_channels},
                               {own_channels, channels, 1}});
  right.array = with_four_axes({filters.place,
                                filters.type,
                                {conv->groups, own_filters, depth},
                                {own_filters * depth, depth, 1}});
}

void BoundProduct::realign(Operand& operand) {
  Array& array = operand.array;
  const int64_t word = kWordBytes / bytes_of(array, 1);
  const int64_t pitch = round_up(array.shape[3], word);
  if (array.shape[2] == 1) array.strides[2] = pitch;
  if (array.shape[3] == 1) array.strides[3] = 1;
  const auto is_whole = [&](int64_t stride) { return stride >= 0 && stride % word == 0; };
  if (binder.alignment(array.place) == kWordBytes && array.strides[3] == 1 &&
      array.strides[2] > 0 && std::ranges::all_of(std::span(array.strides).first(3), is_whole))
    return;

  Shape kept{array.shape[0], array.shape[1], array.shape[2], pitch};
  for (int axis = 0; axis < 2; ++axis) {
    if (array.strides[axis] == 0) kept[axis] = 1;
  }
  const int64_t count = product_of(kept);
  operand.bounce = Scratch{scratch_bytes_};
  scratch_bytes_ += round_up(bytes_of(array, count), kStepBytes);
  copies_.push_back(
      {setting.functions.get(
           fmt::format("using Unit = u{};\n{}", 8 * size_of(array.type), device_code::realign)),
       Grid::covering(count),
       Arguments::of(array.place, *operand.bounce, count, pitch, kept[1], kept[2], array.shape[3],
                     array.strides[0], array.strides[1], array.strides[2], array.strides[3])});
  array.strides = with_four_axes({{}, {}, kept, dense_strides(kept)}).strides;
}

int64_t BoundProduct::steps() const {
  return is_coded() ? depth / kCodedDepth : ceil_div(bytes_of(left.array, depth), kStepBytes);
}

int64_t BoundProduct::count_tiles(int64_t tile_rows, int64_t tile_columns) const {
  return matrices() * ceil_div(rows, tile_rows) * ceil_div(columns, tile_columns / panels);
}

ProductSizes BoundProduct::sizes(int64_t tile_rows, int64_t tile_columns, int64_t splits) const {
  const int64_t down = ceil_div(rows, tile_rows);
  const int64_t across = ceil_div(columns, tile_columns / panels);
  const int64_t split_steps = ceil_div(steps(), splits);
  splits = ceil_div(steps(), split_steps);
  if (matrices() * down * across > kLargestSide)
    fail<InputError>("a product on the GPU takes fewer than 2^31 tiles");
  ProductSizes sizes{.rows = static_cast<int>(rows),
                     .columns = static_cast<int>(columns),
                     .depth_bytes = static_cast<int>(bytes_of(left.array, depth)),
                     .steps = static_cast<int>(steps()),
                     .left = strides_of(left.array),
                     .right = strides_of(right.array),
                     .tasks = static_cast<unsigned>(matrices() * down * across * splits),
                     .split_steps = static_cast<int>(split_steps),
                     .splits = divisor_of(splits),
                     .inner_matrices = divisor_of(right.array.shape[1]),
                     .matrix_tiles = divisor_of(down * across),
                     .swath_tiles = divisor_of(kSwathTiles * across),
                     .last_swath_height = divisor_of(down % kSwathTiles),
                     .whole_swaths = static_cast<unsigned>(down / kSwathTiles)};
  if (conv) describe_windows(sizes);
  return sizes;
}

void BoundProduct::describe_windows(ProductSizes& sizes) const {
  const auto size = [&](const Region& region, int axis) {
    return binder.sizes()(region.shape[axis + 1]);
  };
  sizes.tap_words = divisor_of(bytes_of(left.array, left.array.shape[3]) / kWordBytes);
  for (int axis = 0; axis < length(conv->before); ++axis) {
    sizes.axes[axis] = {divisor_of(size(call.outputs[0], axis)),
                        divisor_of(size(call.inputs[1], axis)),
                        static_cast<int>(size(call.inputs[0], axis)),
                        static_cast<int>(conv->strides[axis]),
                        static_cast<int>(conv->dilations[axis]),
                        static_cast<int>(binder.sizes()(conv->before[axis]))};
  }
}

WindowLayout BoundProduct::windows() const {
  WindowLayout layout{.strides = conv->strides};
  for (int axis = 0; axis < length(conv->before); ++axis) {
    const auto last_of = [&](const Region& region) {
      return binder.sizes()(region.shape[axis + 1]) - 1;
    };
    const int64_t first = layout.first.emplace_back(-binder.sizes()(conv->before[axis]));
    layout.last.push_back(first + last_of(call.outputs[0]) * conv->strides[axis] -
                          last_of(call.inputs[0]));
  }
  return layout;
}

void BoundProduct::add_operand(Arguments& arguments, const Operand& operand,
                               std::optional<int64_t> bulk_lines) {
  const auto& [array, is_transposed, bounce] = operand;
  if (!bulk_lines) {
    bounce ? arguments.add(*bounce) : arguments.add(array.place);
    return;
  }
  TiledLayout layout{array.shape, array.strides, is_transposed ? kStripColumns : *bulk_lines,
                     static_cast<int>(size_of(array.type))};
  for (int axis = 0; axis < 2; ++axis) {
    if (array.strides[axis] != 0) continue;
    layout.shape[axis] = 1;
    layout.strides[axis] = kWordBytes;
  }
  bounce ? arguments.add_tiled(*bounce, layout) : arguments.add_tiled(array.place, layout);
}

EpilogueSource& BoundProduct::staged_epilogue() const {
  constexpr int64_t kLongestRun = 8;
  // No run may reach from one group into the next.
  return EpilogueSource::of(call, binder, conv ? std::gcd(columns, kLongestRun) : kLongestRun,
                            conv == nullptr);
}

FunctionPtr BoundProduct::function(EpilogueSource& epilogue, const std::string& constants,
                                   int shared_bytes,
                                   const std::function<std::string()>& code) const {
  return epilogue.function(setting, constants, shared_bytes, [&] {
    const ir::Coding codes = is_coded() ? coding : ir::Coding{4, kCodedDepth, 0};
    return fmt::format(
        "{}{}using Left = {};\nusing Right = {};\nusing Total = {};\n"
        "constexpr int kSharedBytes = {}, kWindowAxes = {};\n"
        "constexpr bool kIsCoded = {}, kHasOwnZeros = {};\n"
        "constexpr int kBits = {}, kBlock = {}, kCommonZero = {};\n"
        "constexpr bool kHasLevels = {};\n__device__ const i32 kLevels[16] = {{{}}};\n{}{}",
        device_code::product_abi, device_code::mma, left_type, right_type,
        device_type(compute_type(call.outputs[0].type)), shared_bytes,
        conv ? conv->before.size() : 0, is_coded(), codes.common_zero == ir::Coding::kOwnZeros,
        codes.bits, codes.block, std::max(codes.common_zero, 0), codes.levels.has_value(),
        codes.levels ? join(*codes.levels, ", ") : "", device_code::codes, code());
  });
}

std::shared_ptr<KernelSequence> BoundProduct::finish(KernelLaunch launch,
                                                     const EpilogueSource& epilogue,
                                                     const ProductSizes& sizes,
                                                     int64_t partial_bytes,
                                                     std::string schedule) const {
  Arguments& arguments = launch.arguments;
  call.inputs.size() > 2 ? arguments.add(binder.array(call.inputs[2]).place)
                         : arguments.add(uint64_t{0});
  arguments.add(Scratch{scratch_bytes_});
  arguments.add_record(sizes);
  epilogue.add_arguments(arguments, binder);
  const auto describe = [=, rows = rows, depth = depth, columns = panels * columns,
                         times = matrices(), splits = sizes.splits.value, is_gated = panels > 1,
                         is_realigned = !copies_.empty(), is_peeled = epilogue.is_peeled(),
                         kind = is_float8() ? " of float8" : ""] {
    return fmt::format("{} x {} x {}{}{}, {}{}{}{}{}", rows, depth, columns, kind,
                       times > 1 ? fmt::format(", {} times", times) : "", schedule,
                       splits > 1 ? fmt::format(", split in {}", splits) : "",
                       is_gated ? ", two panels" : "", is_realigned ? ", realigned" : "",
                       is_peeled ? ", peeled" : "");
  };
  return std::make_shared<KernelSequence>(concatenated(copies_, {std::move(launch)}),
                                          scratch_bytes_ + partial_bytes, describe);
}

}  // namespace onnxfuse::backend::cuda
