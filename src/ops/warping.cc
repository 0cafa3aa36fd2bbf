// Operators that sample an image at places given by data.

#include <cmath>

#include "core/limits.h"
#include "ops/operator.h"
#include "ops/sampling.h"
#include "ops/window.h"

namespace onnxfuse::ops {
namespace {

// Mirrors a position back and forth between two bounds.
Value reflect(Value position, Value low, Value high) {
  const Value period = (high - low) * 2;
  const Value phase = abs(position - low) % period;
  return where(period > 0, low + min(phase, period - phase), low);
}

Taps grid_taps(OpContext& op, Value unit, Dim size) {
  const std::string mode = op.text("mode", "linear");
  const std::string padding = op.text("padding_mode", "zeros");
  const double margin = op.flag("align_corners") ? 0 : 0.5;
  const Value low = op.builder().real(unit.type(), -margin);
  const Value high = op.builder().integer(unit.type(), size - 1) + margin;
  const Value position = (unit + 1) / 2 * (high - low) + low;

  Taps taps = mode == "nearest" ? Taps{{cast(round(position), DType::Int64), full_like(unit, 1)}}
              : mode.ends_with("cubic") ? cubic_taps(position, -0.75)
                                        : linear_taps(position);
  if (padding == "zeros") return zero_outside(taps, size);
  for (Tap& tap : taps) {
    if (padding == "reflection")
      tap.index = cast(reflect(cast(tap.index, unit.type()), low, high), DType::Int64);
  }
  return clamp_to_edge(taps, size);
}

Value grid_sample(OpContext& op) {
  const Value x = op.input_of_rank_at_least(0, 3);
  const Value grid = widen(op.input(1, x.rank()));
  const int rank = x.rank() - 2;
  if (grid.size(0) != x.size(0) || grid.size(-1) != rank)
    op.reject("{}, is no grid for {}", op.describe(1), op.describe(0));
  const std::vector<Taps> axes = map_to_vector(integers(0, rank), [&](int axis) {
    const Value unit = pick(grid, rank + 1, rank - 1 - axis);
    return grid_taps(op, x.type() == DType::Float64 ? cast(unit, x.type()) : unit,
                     x.size(axis + 2));
  });
  return channels_first(
      interpolate(x, coordinate(op.builder(), axes[0][0].index.shape(), 0), axes));
}

Value affine_grid(OpContext& op) {
  const Dims image = op.sizes(1);
  const int rank = length(image) - 2;
  if (rank != 2 && rank != 3) op.reject("{}, must hold 4 or 5 sizes", op.describe(1));
  const Value theta = unsqueeze(
      cast(op.input_shaped(0, {image[0], rank, rank + 1}), DType::Float64), integers(1, rank + 1));
  Value grid = pick(theta, rank + 2, rank);
  for (int axis = 0; axis < rank; ++axis) {
    const Dim size = image[axis + 2];
    const Value twice = cast(op.builder().iota(size) * 2, DType::Float64);
    const Value unit =
        (op.flag("align_corners") ? twice / max(size - 1, 1) : (twice + 1) / size) - 1;
    grid = grid + pick(theta, rank + 2, rank - 1 - axis) * along_axis(unit, axis + 1, rank + 2);
  }
  return grid;
}

// Regions are pooled from samples [region, bin down, bin across, sample down, sample across].
constexpr int kSampleRank = 5;

Value per_region(Value vector) { return along_axis(vector, 0, kSampleRank); }

Value counting(OpContext& op, Dim count, int axis, DType type) {
  return along_axis(cast(op.builder().iota(count), type), axis, kSampleRank);
}

// Every region gets as many samples as the one that needs most.
Dim most_of(OpContext& op, Value counts) {
  const Value most =
      reduce(Reducer::Max, reshape(cast(counts, DType::Int64), {counts.size()}), {0});
  return max(op.host().read(most)[0], 1);
}

/// How regions divide along one axis of the image. Each member is a vector, or the same for all.
struct Bins {
  Dim count;
  Value begin;
  Value size;
  Value samples;
};

Bins bins_along(OpContext& op, Value regions, int axis) {
  const bool is_centred = op.text("coordinate_transformation_mode",
                                  op.opset() < 16 ? "" : "half_pixel") == "half_pixel";
  const Value corners = widen(regions) * op.real("spatial_scale", 1) - (is_centred ? 0.5 : 0);
  const Dim count = op.positive(axis == 0 ? "output_height" : "output_width", 1);
  const Value begin = pick(corners, 1, 1 - axis);
  const Value span = pick(corners, 1, 3 - axis) - begin;
  const Value size = (is_centred ? span : max(span, 1)) / count;
  const auto ratio = static_cast<double>(op.integer("sampling_ratio"));
  return {count, begin, size, ratio > 0 ? full_like(size, ratio) : max(ceil(size), 0)};
}

// Gives [region, bin down, bin across, channel]. No bin has more samples along an axis than `most`.
Value pool_regions(OpContext& op, Value regions, Value images, const Dims& most) {
  const Value x = op.input(0);
  const DType type = widen(regions).type();
  std::vector<Taps> axes;
  Value samples = op.builder().real(type, 1);
  Value is_wanted = op.builder().integer(DType::Bool, 1);
  for (const int axis : {0, 1}) {
    const Dim size = x.size(axis + 2);
    if (most[axis] > max(limits::kSamplesPerPixel * size, limits::kSamplesPerBin)) {
      op.reject(
          "{} samples along a bin are past the limit for {}; use a smaller region or "
          "sampling_ratio",
          most[axis].text(), op.describe(0));
    }
    const Bins bins = bins_along(op, regions, axis);
    const Value bin = per_region(bins.size);
    const Value count = per_region(bins.samples);
    const Value number = counting(op, most[axis], axis + 3, type);
    const Value position = per_region(bins.begin) + counting(op, bins.count, axis + 1, type) * bin +
                           (number + 0.5) * bin / count;
    const Value is_inside = (position >= -1) & (position <= size) & (number < count);
    axes.push_back(clamp_to_edge(linear_taps(clamp(position, 0, size - 1)), size));
    for (Tap& tap : axes.back()) tap.weight = where(is_inside, tap.weight, 0);
    samples = samples * count;
    is_wanted = is_wanted & (number < max(count, 1));
  }
  if (op.text("mode", "avg") == "avg") {
    return squeeze(sum(interpolate(x, per_region(images), axes), {3, 4}) /
                       unsqueeze(max(samples, 1), {kSampleRank}),
                   {3, 4});
  }
  const Values terms = weighted_neighbours(x, per_region(images), axes);
  const Value best = max(max(terms[0], terms[1]), max(terms[2], terms[3]));
  return squeeze(
      reduce(Reducer::Max, where(unsqueeze(is_wanted, {kSampleRank}), best, -HUGE_VAL), {3, 4}),
      {3, 4});
}

// Regions of like sizes are pooled together, so that a large one does not slow the rest.
Value pool_regions_by_size(OpContext& op, Value regions, Value images) {
  constexpr std::array kMostSamples{2, 3, 5, 10};
  const Dim groups = kMostSamples.size() + 1;
  const Value down = cast(bins_along(op, regions, 0).samples, DType::Int64);
  const Value across = cast(bins_along(op, regions, 1).samples, DType::Int64);
  Value group = full_like(down, 0);
  for (const int most : kMostSamples) group = group + cast(max(down, across) > most, DType::Int64);
  const Value is_member = equal(unsqueeze(op.builder().iota(groups), {1}), group);
  const auto most_in_each = [&](Value samples) {
    return reduce(Reducer::Max, where(is_member, samples, 0), {1});
  };
  const Dims facts = op.host().read(ir::concat(
      {sum(cast(is_member, DType::Int64), {1}), most_in_each(down), most_in_each(across)}, 1));

  const Value order = argsort(group, 0, group.size(), false);
  Values parts;
  Dim start = 0;
  for (size_t at = 0; at < facts.size(); at += 3) {
    const Value members = slice(order, 0, start, max(facts[at], 0));
    parts.push_back(pool_regions(op, take(regions, members, 0), take(images, members, 0),
                                 {max(facts[at + 1], 1), max(facts[at + 2], 1)}));
    start += members.size();
  }
  return take(concat(parts, 0), argsort(order, 0, order.size(), false), 0);
}

Value roi_align(OpContext& op) {
  const Value images = checked_position(op.input(2, 1), op.input(0, 4).size(0));
  const Value regions = op.input_shaped(1, {images.size(), 4});
  const int64_t ratio = op.integer("sampling_ratio");
  return channels_first(ratio > 0 ? pool_regions(op, regions, images, {ratio, ratio})
                                  : pool_regions_by_size(op, regions, images));
}

Value max_roi_pool(OpContext& op) {
  const Value x = op.input(0, 4);
  const Value regions = widen(op.input_shaped(1, {op.input(1, 2).size(0), 5}));
  const DType type = regions.type();
  const std::vector<int64_t> bins = per_axis(op, "pooled_shape", 2, 1);
  const auto corner = [&](int column) {
    return floor(per_region(pick(regions, 1, column)) * op.real("spatial_scale", 1) + 0.5);
  };

  std::vector<Taps> axes;
  Value is_inside = op.builder().integer(DType::Bool, 1);
  for (const int axis : {0, 1}) {
    const Dim size = x.size(axis + 2);
    const Value bin = max(corner(4 - axis) - corner(2 - axis) + 1, 1) / bins[axis];
    const Value number = counting(op, bins[axis], axis + 1, type);
    const Value begin = clamp(floor(number * bin) + corner(2 - axis), 0, size);
    const Value end = clamp(ceil((number + 1) * bin) + corner(2 - axis), 0, size);
    const Value position = begin + counting(op, most_of(op, end - begin), axis + 3, type);
    axes.push_back(
        clamp_to_edge({{cast(position, DType::Int64), op.builder().real(type, 1)}}, size));
    is_inside = is_inside & (position < end);
  }
  const Value pixels =
      interpolate(x, per_region(checked_position(pick(regions, 1, 0), x.size(0))), axes);
  is_inside = unsqueeze(is_inside, {kSampleRank});
  const Value best = reduce(Reducer::Max, where(is_inside, pixels, -HUGE_VAL), {3, 4});
  return channels_first(squeeze(where(reduce(Reducer::Max, is_inside, {3, 4}), best, 0), {3, 4}));
}

}  // namespace

Table warping_operators() {
  return {
      {"GridSample",
       16,
       "T, U -> T",
       {kNumbers, kFloats},
       "align_corners:int mode:linear|nearest|cubic|bilinear|bicubic "
       "padding_mode:zeros|border|reflection",
       grid_sample},
      {"AffineGrid", 20, "T, int64 -> T", {kFloats}, "align_corners:int", affine_grid},
      {"RoiAlign",
       10,
       "T, T, int64 -> T",
       {kFloats},
       "coordinate_transformation_mode:half_pixel|output_half_pixel mode:avg|max output_height:int "
       "output_width:int sampling_ratio:int spatial_scale:float",
       roi_align},
      {"MaxRoiPool",
       1,
       "T, T -> T",
       {kFloats},
       "pooled_shape:ints! spatial_scale:float",
       max_roi_pool},
  };
}

}  // namespace onnxfuse::ops
