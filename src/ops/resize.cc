#include <climits>
#include <cmath>

#include "ops/operator.h"
#include "ops/sampling.h"

namespace onnxfuse::ops {
namespace {

/// The new size of one axis, and its scale as a fraction of two float64 scalars, so that a
/// position that should be whole comes out whole.
struct Stretch {
  int axis;
  Dim size;
  Value numerator;
  Value denominator;
};

class Resizer {
 public:
  explicit Resizer(OpContext& op)
      : op_(op),
        axes_(op.has("axes") ? op.distinct_axes(op.integers("axes"))
                             : integers(0, op.input(0).rank())),
        is_legacy_(op.opset() < 11),
        transformation_(
            op.text("coordinate_transformation_mode", is_legacy_ ? "asymmetric" : "half_pixel")),
        mode_(op.text("mode", "nearest")) {}

  Value run() {
    std::vector<Stretch> stretches = is_given(3) ? by_sizes() : by_scales();
    // Gathering within rows is the slow part, so it meets the image at its smallest.
    const auto grows = [&](const Stretch& stretch) {
      return stretch.size.estimate() > extent(stretch.axis).estimate();
    };
    std::ranges::sort(stretches, {}, [&](const Stretch& stretch) {
      return grows(stretch) ? INT_MAX - stretch.axis : stretch.axis;
    });
    const DType type = op_.input(0).type();
    const bool rounds = mode_ != "nearest" && !is_float(type);
    Value x = mode_ == "nearest" ? op_.input(0)
              : rounds ? cast(op_.input(0), size_of(type) > 2 ? DType::Float64 : DType::Float32)
                       : op_.wide(0);
    for (const Stretch& stretch : stretches) x = resize_axis(x, stretch);
    return rounds ? cast(round(x), type) : x;
  }

 private:
  bool is_given(int index) const { return op_.has_input(index) && op_.input(index).size() != 0; }
  Dim extent(int axis) const { return op_.input(0).size(axis); }
  Value number(Dim size) const { return op_.builder().integer(DType::Float64, size); }
  Dim whole(Value x) const { return max(op_.host().read(cast(x, DType::Int64))[0], 0); }

  std::vector<double> scales() const {
    if (const auto* listed = op_.node().attribute<std::vector<float>>("scales"))
      return {listed->begin(), listed->end()};
    const int index = is_legacy_ ? 1 : 2;
    if (!is_given(index)) op_.reject("it needs scales or sizes");
    return map_to_vector(op_.concrete(index), ir::real_from_bits);
  }

  std::vector<Stretch> by_scales() const {
    const std::vector<double> factors = scales();
    if (factors.size() != axes_.size() ||
        !std::ranges::all_of(factors, [](double x) { return x > 0 && x < 1e12; })) {
      op_.reject("its scales are [{}]; {}, needs {} positive ones", join(factors, ","),
                 op_.describe(0), axes_.size());
    }
    return map_to_vector(integers(0, length(axes_)), [&](int i) {
      const Dim size =
          factors[i] == std::floor(factors[i])
              ? extent(axes_[i]) * static_cast<int64_t>(factors[i])
              : whole(op_.builder().integer(DType::Float32, extent(axes_[i])) * factors[i]);
      return Stretch{axes_[i], size, op_.builder().real(DType::Float64, factors[i]), number(1)};
    });
  }

  std::vector<Stretch> by_sizes() const {
    op_.input_shaped(3, {axes_.size()});
    const Dims sizes = op_.sizes(3);
    auto stretches = map_to_vector(integers(0, length(axes_)), [&](int i) {
      return Stretch{axes_[i], sizes[i], number(sizes[i]), number(extent(axes_[i]))};
    });
    const std::string policy = op_.text("keep_aspect_ratio_policy", "stretch");
    if (policy == "stretch") return stretches;
    const auto [least, greatest] =
        std::ranges::minmax(stretches, [&](const Stretch& a, const Stretch& b) {
          return a.size * extent(b.axis) < b.size * extent(a.axis);
        });
    const Stretch& common = policy == "not_larger" ? least : greatest;
    return map_to_vector(axes_, [&](int axis) {
      const Dim size = whole(number(extent(axis)) * common.numerator / common.denominator + 0.5);
      return Stretch{axis, size, common.numerator, common.denominator};
    });
  }

  // A scale such as 0.2 is a little off in float32. PyTorch and ONNX Runtime round that error away
  // by dividing in float32, and only so does a position that was meant to be whole pick its
  // element.
  Value unscaled(Value position, const Stretch& stretch) const {
    constexpr double kHoldsQuarters = 0x1p22;
    const Value exact = position * stretch.denominator / stretch.numerator;
    if (mode_ != "nearest" || is_given(3)) return exact;
    return where(exact < kHoldsQuarters, cast(cast(exact, DType::Float32), DType::Float64), exact);
  }

  // Where in the input each position of the result lies.
  Value sources(const Stretch& stretch) const {
    const auto& [axis, size, numerator, denominator] = stretch;
    const Value at = cast(op_.builder().iota(size), DType::Float64);
    const Value given = number(extent(axis));
    const Value exact_size = given * numerator / denominator;
    const Value is_single = equal(exact_size, 1);
    const Value centred = unscaled(at + 0.5, stretch) - 0.5;
    if (transformation_ == "asymmetric") return unscaled(at, stretch);
    if (transformation_ == "half_pixel") return centred;
    if (transformation_ == "tf_half_pixel_for_nn") return centred + 0.5;
    if (transformation_ == "pytorch_half_pixel") return where(number(size) > 1, centred, 0);
    if (transformation_ == "half_pixel_symmetric")
      return centred + given / 2 * (1 - number(size) / exact_size);
    if (transformation_ == "align_corners")
      return where(number(size) > 1, at * (given - 1) / (number(size) - 1), 0);
    const Value region = cast(op_.input_shaped(1, {2 * axes_.size()}), DType::Float64);
    const auto index = std::ranges::find(axes_, axis) - axes_.begin();
    const Value begin = pick(region, 0, index);
    const Value span = (pick(region, 0, index + length(axes_)) - begin) * (given - 1);
    return begin * (given - 1) + where(is_single, span / 2, at * span / (exact_size - 1));
  }

  Value nearest(Value source, const Stretch& stretch) const {
    if (is_legacy_)
      return where(stretch.numerator < stretch.denominator, ceil(source), floor(source));
    const std::string rule = op_.text("nearest_mode", "round_prefer_floor");
    if (rule == "floor" || rule == "ceil") return rule == "floor" ? floor(source) : ceil(source);
    // An inexact scale may also just miss a tie, which ONNX Runtime then takes for one.
    const double half = is_given(3) ? 0.5 : 0.5 + 1e-6;
    return rule == "round_prefer_floor" ? ceil(source - half) : floor(source + half);
  }

  Value blend(Value x, Value source, const Stretch& stretch) const {
    const int axis = stretch.axis;
    const bool is_cubic = mode_ == "cubic";
    const Value sharpness =
        op_.flag("antialias") ? min(stretch.numerator / stretch.denominator, 1) : number(1);
    const Dim radius = whole(ceil((is_cubic ? 2 : 1) / sharpness));
    const Value neighbours =
        unsqueeze(cast(op_.builder().iota(2 * radius) - (radius - 1), DType::Float64), {1}) +
        floor(source);
    const Value distance = (neighbours - source) * sharpness;
    Taps taps{{cast(neighbours, DType::Int64),
               is_cubic ? cubic_weight(distance, op_.real("cubic_coeff_a", -0.75F))
                        : linear_weight(distance)}};
    const auto [index, weight] =
        (op_.flag("exclude_outside") ? zero_outside : clamp_to_edge)(taps, extent(axis))[0];
    const Value shares = compact(cast(weight / sum(weight, {0}), x.type()));
    const Value terms =
        take(x, compact(index), axis) * unsqueeze(shares, integers(2, x.rank() - axis + 1));
    if (op_.flag("antialias")) return squeeze(sum(terms, {axis}), {axis});
    // A fixed few neighbours are faster as a chain than as a reduction.
    const auto term = [&](int tap) {
      return take(x, pick(compact(index), 0, tap), axis) *
             along_axis(pick(shares, 0, tap), axis, x.rank());
    };
    return is_cubic ? (term(0) + term(1)) + (term(2) + term(3)) : term(0) + term(1);
  }

  Value resize_axis(Value x, const Stretch& stretch) const {
    const int axis = stretch.axis;
    const bool crops = transformation_ == "tf_crop_and_resize";
    if (stretch.size == 0) return slice(x, axis, 0, 0);
    if (extent(axis) == 0)
      op_.reject("axis {} of {}, is empty, and cannot grow", axis, op_.describe(0));
    if (!crops && stretch.size == extent(axis) &&
        op_.host().read(equal(stretch.numerator, stretch.denominator))[0] != 0)
      return x;
    const Value source = sources(stretch);
    const Value resized =
        mode_ == "nearest"
            ? take(x, clamp(cast(nearest(source, stretch), DType::Int64), 0, extent(axis) - 1),
                   axis)
            : blend(x, source, stretch);
    if (!crops) return resized;
    const Value is_inside = (source >= 0) & (source <= extent(axis) - 1);
    return where(along_axis(is_inside, axis, x.rank()), resized,
                 op_.real("extrapolation_value", 0));
  }

  OpContext& op_;
  std::vector<int> axes_;
  bool is_legacy_;
  std::string transformation_;
  std::string mode_;
};

Value resize(OpContext& op) { return Resizer(op).run(); }

}  // namespace

Table resize_operators() {
  return {
      {"Upsample", 7, "T -> T", {kComputable}, "mode:nearest|linear scales:floats!", resize},
      {"Upsample", 9, "T, float32 -> T", {kComputable}, "mode:nearest|linear", resize},
      {"Resize", 10, "T, float32 -> T", {kComputable}, "mode:nearest|linear", resize},
      {"Resize",
       11,
       "T, U?, float32?, int64? -> T",
       {kComputable, kFloats},
       "antialias:int axes:ints "
       "coordinate_transformation_mode:half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_"
       "corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize "
       "cubic_coeff_a:float exclude_outside:int extrapolation_value:float "
       "keep_aspect_ratio_policy:stretch|not_larger|not_smaller "
       "mode:nearest|linear|cubic nearest_mode:round_prefer_floor|round_prefer_ceil|floor|ceil",
       resize},
  };
}

}  // namespace onnxfuse::ops
