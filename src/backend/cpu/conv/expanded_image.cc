#include "backend/cpu/conv/expanded_image.h"

#include <cstring>

#include "backend/cpu/simd/scratch.h"
#include "compiler/plan/implementation.h"
#include "core/fail.h"

namespace onnxfuse::backend::cpu {
namespace {

// Every band reads all the weights, which must stay in the L2 cache beside it.
constexpr double kMostExpandingWeights = 16 << 10;
constexpr int64_t kImageBandBytes = 160 << 10;

// A part makes again the lines that it shares with the one before, so it has this many for each.
constexpr int64_t kLinesForEachShared = 12;
constexpr int64_t kMostPartsForEachThread = 4;

}  // namespace

bool ExpandedImage::suits(const Call& convolution, const Call& producer) {
  const Region& weights = producer.inputs[1];
  return convolution.inputs[0].shape.size() == 4 && weights.shape.size() == 2 &&
         compiler::implementation_of(producer.primitive) == "gemm" &&
         ir::estimate(weights.shape) <= kMostExpandingWeights &&
         weights.shape[0].estimate() < weights.shape[1].estimate();
}

ExpandedImage::ExpandedImage(const Call& convolution, const Binder& binder, ThreadPool& pool,
                             PackedWeights& packed)
    : producer_(*convolution.producer, binder,
                GemmKernel(portable_microkernels(convolution.producer->inputs[1].type)), pool,
                packed),
      buffer_(convolution.inputs[0].buffer),
      pool_(pool) {
  const auto& conv = std::get<ir::Conv>(convolution.primitive);
  const Shape image = binder.sizes()(convolution.inputs[0].shape);
  const Shape result = binder.sizes()(convolution.outputs[0].shape);
  images_ = image[0];
  height_ = image[1];
  width_ = image[2];
  line_bytes_ = width_ * image[3] * static_cast<int64_t>(size_of(convolution.inputs[0].type));
  result_height_ = result[1];
  result_width_ = result[2];
  stride_ = conv.strides[0];
  before_ = binder.sizes()(conv.before[0]);
  reach_ = (binder.sizes()(convolution.inputs[1].shape[1]) - 1) * conv.dilations[0] + 1;
  band_lines_ = choose_band_lines();
}

// None if the whole is no larger than the threads' bands, or is too short to share out.
int64_t ExpandedImage::choose_band_lines() {
  const int64_t lines = images_ * height_;
  const int64_t shared = std::max<int64_t>(reach_ - stride_, 0);
  const int64_t threads = pool_.threads();
  const int64_t rounds = lines / std::max<int64_t>(kLinesForEachShared * shared, stride_) / threads;
  if (!producer_.runs_in_parts() || rounds == 0 ||
      lines * line_bytes_ <= 2 * threads * kImageBandBytes)
    return 0;
  parts_ = threads == 1 ? 1 : threads * std::min(rounds, kMostPartsForEachThread);
  return ceil_div(std::max({kImageBandBytes / line_bytes_ - shared, 2 * shared, int64_t{1}}),
                  stride_);
}

std::vector<Address> ExpandedImage::make(const Frame& frame) const {
  std::vector<Address> buffers(frame.buffers.begin(), frame.buffers.end());
  buffers[buffer_] = frame.scratch;
  if (scratch_bytes() > 0) producer_.run({buffers, {}, frame.queue});
  return buffers;
}

// Those of the result lie within one image.
ExpandedImage::Lines ExpandedImage::needed_by(Lines of_result) const {
  const auto [image, line] = std::div(of_result.begin, result_height_);
  const int64_t top = line * stride_ - before_;
  const int64_t bottom = top + (of_result.end - of_result.begin - 1) * stride_ + reach_;
  return {image * height_ + std::clamp<int64_t>(top, 0, height_),
          image * height_ + std::clamp<int64_t>(bottom, 0, height_)};
}

void ExpandedImage::run_part(const Frame& frame, Lines part, const Filter& filter) const {
  const int64_t most_lines = (band_lines_ - 1) * stride_ + reach_;
  const int64_t margin = round_up(kMicroRows * line_bytes_ / width_, kVectorBytes);
  std::byte* const band =
      margin + thread_scratch(ScratchUse::ImageBand, most_lines * line_bytes_ + 2 * margin);
  std::vector<Address> buffers(frame.buffers.begin(), frame.buffers.end());
  const Frame own{buffers, frame.scratch, frame.queue};
  Lines held{0, 0};
  for (int64_t begin = part.begin, end = 0; begin < part.end; begin = end) {
    end = std::min({begin + band_lines_, part.end, round_up(begin + 1, result_height_)});
    const Lines needed = needed_by({begin, end});
    const int64_t kept = std::max<int64_t>(held.end - needed.begin, 0);
    if (kept > 0)
      std::memmove(band, band + (needed.begin - held.begin) * line_bytes_, kept * line_bytes_);
    held = needed;
    // Both calls address the image as if all of it were there.
    buffers[buffer_] = {band - held.begin * line_bytes_};
    producer_.run_rows(own, (held.begin + kept) * width_, (held.end - held.begin - kept) * width_);
    filter(own, begin * result_width_, end * result_width_);
  }
}

void ExpandedImage::run_in_bands(const Frame& frame, const Filter& filter) const {
  const int64_t lines = images_ * result_height_;
  pool_.run(parts_, [&](int64_t part) {
    run_part(frame, {lines * part / parts_, lines * (part + 1) / parts_}, filter);
  });
}

std::string ExpandedImage::schedule() const {
  return fmt::format("{}{}", producer_.schedule(),
                     is_in_bands() ? fmt::format(", in bands of {} lines", band_lines_) : "");
}

}  // namespace onnxfuse::backend::cpu
