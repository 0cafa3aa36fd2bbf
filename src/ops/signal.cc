#include <numbers>

#include "ops/fourier.h"
#include "ops/operator.h"

namespace onnxfuse::ops {
namespace {

// The last axis of `given` holds a real part and perhaps an imaginary one.
Complex read_signal(OpContext& op, Value given) {
  const Value x = cast(given, DType::Float64);
  if (x.size(-1) != 1 && x.size(-1) != 2)
    op.reject("the last size of {}, must be 1 or 2", op.describe(0));
  const Value real = pick(x, x.rank() - 1, 0);
  return {real, x.size(-1) == 2 ? pick(x, x.rank() - 1, 1) : full_like(real, 0)};
}

Value interleaved(const Complex& x, DType type) {
  return ir::stack({cast(x.real, type), cast(x.imaginary, type)}, x.real.rank());
}

// Cropped or padded along the last axis.
Complex resized(const Complex& x, Dim size) {
  return x.each(
      [&](Value part) { return pad_axis(part, part.rank() - 1, 0, size - part.size(-1)); });
}

Complex forward(const Complex& x, bool is_one_sided) {
  const Complex spectrum = fourier_transform(x);
  return is_one_sided ? resized(spectrum, x.real.size(-1) / 2 + 1) : spectrum;
}

Value discrete_fourier_transform(OpContext& op) {
  const Complex given = read_signal(op, op.input_of_rank_at_least(0, 2));
  const int last = given.real.rank() - 1;
  const int axis = op.axis(op.has_input(2) ? op.dim(2).concrete()
                                           : op.integer("axis", op.opset() < 20 ? 1 : -2));
  if (axis > last) op.reject("axis {} of {}, holds the parts of each number", axis, op.describe(0));
  Complex x = given.each([&](Value part) { return move_axis(part, axis, last); });
  const auto restore = [&](Value part) { return move_axis(part, last, axis); };
  const bool is_inverse = op.flag("inverse");
  const bool is_one_sided = op.flag("onesided");
  const Dim size = op.has_input(1)              ? op.dim(1)
                   : is_inverse && is_one_sided ? 2 * (x.real.size(last) - 1)
                                                : x.real.size(last);
  if (size < 1) op.reject("its length is {}; it must be positive", size.text());
  if (!is_inverse)
    return interleaved(forward(resized(x, size), is_one_sided).each(restore), op.output_type());

  if (is_one_sided) {
    // A frequency stands for its mirror image too, unless it is its own.
    const Value frequency = op.builder().iota(size / 2 + 1);
    const Value copies = cast((frequency > 0) & (frequency * 2 < size), DType::Float64) + 1;
    x = resized(x, size / 2 + 1).each([&](Value part) { return part * copies; });
  }
  x = fourier_transform(resized(x, size).conjugate()).conjugate().each([&](Value part) {
    return restore(part / size);
  });
  return is_one_sided ? unsqueeze(x.real, {last + 1}) : interleaved(x, op.output_type());
}

Value short_time_fourier_transform(OpContext& op) {
  // PyTorch exports a real signal without its last axis.
  const Value signal = op.input(0).rank() == 2 ? unsqueeze(op.input(0), {2}) : op.input(0, 3);
  const Dim samples = signal.size(1);
  const Dim step = op.dim(1);
  const Dim size = op.has_input(3) ? op.dim(3) : op.has_input(2) ? op.input(2).size() : samples;
  if (step < 1 || size < 1 || size > samples) {
    op.reject("frames of {} that are {} apart do not suit {}", size.text(), step.text(),
              op.describe(0));
  }
  const Complex frames = read_signal(op, signal).each([&](Value part) {
    const Value framed = windows(part, 1, (samples - size) / step + 1, step, size, 1);
    const bool is_weighted = op.has_input(2) && uniform_real(part.node()) != 0.0;
    return is_weighted ? framed * cast(op.input_shaped(2, {size}), DType::Float64) : framed;
  });
  return interleaved(forward(frames, op.flag("onesided", true)), op.output_type());
}

// a - b cos(t) + c cos(2 t), as t goes once round.
Value cosine_window(OpContext& op, double a, double b, double c) {
  op.scalar(0);
  const Dim size = op.sizes(0)[0];
  const Value angle = cast(op.builder().iota(size), DType::Float64) * (2 * std::numbers::pi) /
                      (op.flag("periodic", true) ? size : size - 1);
  return a - cos(angle) * b + cos(angle * 2) * c;
}

Value hann_window(OpContext& op) { return cosine_window(op, 0.5, 0.5, 0); }
Value hamming_window(OpContext& op) { return cosine_window(op, 25.0 / 46, 21.0 / 46, 0); }
Value adjustable_hamming_window(OpContext& op) {
  return cosine_window(op, op.real("alpha", 0.54F), op.real("beta", 0.46F), 0);
}
Value blackman_window(OpContext& op) { return cosine_window(op, 0.42, 0.5, 0.08); }

Value mel_weight_matrix(OpContext& op) {
  const Dim bands = op.dim(0);
  const Dim size = op.dim(1);
  if (bands < 0 || size < 0)
    op.reject("it cannot have {} bands over a length of {}", bands.text(), size.text());
  const auto number = [&](int index) { return cast(op.scalar(index), DType::Float64); };
  // The scale is logarithmic, so its base and its unit cancel.
  const auto pitch = [&](int index) { return log(number(index) / 700 + 1); };
  const Value pitches =
      cast(op.builder().iota(bands + 2), DType::Float64) * (pitch(4) - pitch(3)) / (bands + 2) +
      pitch(3);
  const Value edges = floor(expm1(pitches) * 700 * (size + 1) / number(2));
  const Value low = slice(edges, 0, 0, bands);
  const Value peak = slice(edges, 0, 1, bands);
  const Value high = slice(edges, 0, 2, bands);
  const Value bin = unsqueeze(cast(op.builder().iota(size / 2 + 1), DType::Float64), {1});
  const Value slope = where(bin < peak, (bin - low) / (peak - low), (high - bin) / (high - peak));
  return where(equal(bin, peak), 1, max(slope, 0));
}

}  // namespace

Table signal_operators() {
  constexpr std::string_view kWindow = "index -> T=@output_datatype|float32";
  constexpr std::string_view kWindowAttributes = "output_datatype:int periodic:int";
  return {
      {"DFT",
       17,
       "T, index?, int64? -> T",
       {kFloats},
       "axis:int inverse:int onesided:int",
       discrete_fourier_transform},
      {"STFT",
       17,
       "T, index, T?, index? -> T",
       {kFloats},
       "onesided:int",
       short_time_fourier_transform},
      {"HannWindow", 17, kWindow, {kNumbers}, kWindowAttributes, hann_window},
      {"HammingWindow", 17, kWindow, {kNumbers}, kWindowAttributes, hamming_window},
      {"HammingWindow",
       29,
       kWindow,
       {kNumbers},
       "alpha:float beta:float output_datatype:int periodic:int",
       adjustable_hamming_window},
      {"BlackmanWindow", 17, kWindow, {kNumbers}, kWindowAttributes, blackman_window},
      {"MelWeightMatrix",
       17,
       "index, index, index, U, U -> T=@output_datatype|float32",
       {kNumbers, kFloats},
       "output_datatype:int",
       mel_weight_matrix},
  };
}

}  // namespace onnxfuse::ops
