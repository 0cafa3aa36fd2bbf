// Cooley and Tukey's transform, whose small steps are matrix products.

#include "ops/fourier.h"

#include <bit>
#include <numbers>

namespace onnxfuse::ops {
namespace {

// A larger radix means fewer passes over memory, and more arithmetic in each.
constexpr int64_t kLargestRadix = 32;

// Up to here, the plain product beats Bluestein's three transforms.
constexpr int64_t kLargestDirectPrime = 256;

Complex operator*(const Complex& a, const Complex& b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

// exp(-2 pi i * steps / period), with the steps reduced as integers to keep every digit.
Complex rotation(Value steps, int64_t period) {
  const Value angle =
      cast(steps % period, DType::Float64) * (-2 * std::numbers::pi / static_cast<double>(period));
  return {cos(angle), sin(angle)};
}

Complex rotations(ir::Builder& builder, int64_t rows, int64_t columns, int64_t period) {
  return rotation(unsqueeze(builder.iota(rows), {1}) * builder.iota(columns), period);
}

Complex directly(const Complex& x, int64_t size) {
  const Complex basis = rotations(x.real.builder(), size, size, size);
  const Complex from_real = basis.each([&](Value part) { return matmul(x.real, part); });
  if (uniform_real(x.imaginary.node()) == 0.0) return from_real;
  return {from_real.real - matmul(x.imaginary, basis.imaginary),
          from_real.imaginary + matmul(x.imaginary, basis.real)};
}

// A convolution with a chirp, which any power of two that is long enough can carry out.
Complex by_bluestein(const Complex& x, int64_t size) {
  ir::Builder& builder = x.real.builder();
  const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * size - 1));
  const Complex chirp = rotation(builder.iota(size) * builder.iota(size), 2 * size);
  const Value distance = unsqueeze(min(builder.iota(padded), padded - builder.iota(padded)), {0});
  const Complex filter = fourier_transform(rotation(distance * distance, 2 * size).conjugate());
  const Complex spectrum = fourier_transform(
      (x * chirp).each([&](Value part) { return pad_axis(part, 1, 0, padded - size); }));
  const Complex filtered = fourier_transform((spectrum * filter).conjugate()).conjugate();
  return filtered.each([&](Value part) { return slice(part, 1, 0, size) / padded; }) * chirp;
}

Complex transform_rows(const Complex& x, int64_t size) {
  int64_t radix = kLargestRadix;
  while (size % radix != 0) --radix;
  if (radix == size || (radix == 1 && size <= kLargestDirectPrime)) return directly(x, size);
  if (radix == 1) return by_bluestein(x, size);
  const auto swapped = [](Value part) { return move_axis(part, 2, 1); };
  const Complex columns =
      x.each([&](Value part) { return swapped(split_axis(part, 1, {radix, size / radix})); });
  const Complex turned =
      directly(columns, radix) * rotations(x.real.builder(), size / radix, radix, size);
  return fourier_transform(turned.each(swapped)).each([&](Value part) {
    return merge_axes(swapped(part), 1, 3);
  });
}

}  // namespace

Complex fourier_transform(const Complex& signal) {
  const Dims& shape = signal.real.shape();
  const Complex rows =
      signal.each([&](Value part) { return merge_axes(part, 0, length(shape) - 1); });
  return transform_rows(rows, shape.back().concrete()).each([&](Value part) {
    return reshape(part, shape);
  });
}

}  // namespace onnxfuse::ops
