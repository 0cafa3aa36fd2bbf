// A 3 x 3 convolution as 16 products, of transformed squares of the image by transformed filters.

#include <atomic>

#include "backend/cpu/conv/rows.h"
#include "backend/cpu/conv/winograd_transforms.h"
#include "backend/cpu/gemm/epilogue.h"
#include "backend/cpu/simd/scratch.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

/// The transformed filters: for each *range* of the result's channels, a matrix for each term.
class WinogradFilters {
 public:
  WinogradFilters(const Array& filters, const GemmKernel& kernel)
      : count_(filters.shape[0]),
        ranges_(ceil_div(count_, kMostColumns)),
        panels_(kernel.panels_for({.type = DType::Float32,
                                   .depth_shape = {filters.shape[3]},
                                   .depth_strides = filters.strides,
                                   .columns = round_up(ceil_div(count_, ranges_),
                                                       ranges_ > 1 ? kernel.tile_columns() : 1),
                                   .groups = ranges_ * kWinogradTerms})) {}

  const Panels& panels() const { return panels_; }
  int64_t ranges() const { return ranges_; }
  int64_t width() const { return panels_.padded_columns(); }
  int64_t columns(int64_t range) const { return std::min(width(), count_ - range * width()); }

  Weight::Form transform(const float* filters, ThreadPool& pool) const {
    const Shape& strides = panels_.layout().depth_strides;
    auto form = std::make_shared<const Tensor>(Tensor::empty(DType::UInt8, {panels_.bytes()}));
    pool.run(ranges_ * panels_.count(), [&](int64_t task) {
      const auto [range, panel] = std::div(task, panels_.count());
      std::array<float*, kWinogradTerms> to;
      for (int term = 0; term < kWinogradTerms; ++term)
        to[term] = reinterpret_cast<float*>(static_cast<std::byte*>(form->data()) +
                                            panels_.offset(range * kWinogradTerms + term, panel));
      const int64_t first = range * width() + panels_.first_column(panel);
      for (int64_t channel = 0; channel < panels_.layout().depth(); ++channel) {
        for (int64_t filter = first; filter < first + panels_.stride(panel); ++filter) {
          std::array<float, 9> window{};
          for (int tap = 0; tap < 9 && filter < count_; ++tap)
            window[tap] = filters[filter * strides[0] + tap / 3 * strides[1] +
                                  tap % 3 * strides[2] + channel * strides[3]];
          for (int term = 0; const float value : winograd_filter(window)) *to[term++]++ = value;
        }
      }
    });
    return form;
  }

 private:
  // The products of a block then stay in the L2 cache until they are transformed.
  static constexpr int64_t kMostColumns = 64;

  int64_t count_;
  int64_t ranges_;
  Panels panels_;  // With all the strides of the filters, which tell it from their other forms.
};

class WinogradLaunch : public Launch {
 public:
  WinogradLaunch(const Call& call, const Binder& binder, ThreadPool& pool, PackedWeights& packed)
      : image_(binder.array(call.inputs[0])),
        result_(binder.sizes()(call.outputs[0].shape)),
        before_(binder.sizes()(std::get<ir::Conv>(call.primitive).before)),
        channels_(image_.shape[3]),
        lines_(ceil_div(result_[1], 2)),
        across_(ceil_div(result_[2], 2)),
        squares_(result_[0] * lines_ * across_),
        filters_(binder.array(call.inputs[1]), kernel_),
        block_(choose_block(pool.threads())),
        epilogue_(*call.epilogue, binder, 2 * std::min(block_, across_), filters_.width()),
        zeros_(channels_),
        plain_(bind_unpacked_convolution(call, binder, pool, packed)),
        pool_(pool) {
    transformed_ = packed.find_or_make(
        call.inputs[1], binder, filters_.panels(), [&](const std::byte* filters) {
          return filters_.transform(reinterpret_cast<const float*>(filters), pool);
        });
  }

  // The transforms would turn an infinity into NaN, so a result that has either is computed again.
  void run(const Frame& frame) const override {
    if (!transformed_ || !run_if_finite(frame)) plain_->run(frame);
  }

  std::string schedule() const override {
    return fmt::format("16 terms, {} x {} x {} in blocks of {} x {}{}", squares_, channels_,
                       result_[3], block_, filters_.width(), epilogue_.loops_text());
  }

 private:
  static constexpr int64_t kMostBlockSquares = 60;
  static constexpr int64_t kLeastBlockSquares = 12;

  /// A matrix for each term. They are a line further apart than they need be, so that the terms of
  /// a square do not contend for one set of the cache.
  struct Terms {
    float* data;
    int64_t stride;

    static int64_t stride_for(int64_t elements) { return (ceil_div(elements, 16) | 1) * 16; }
    int64_t size() const { return kWinogradTerms * stride; }
  };

  int64_t choose_block(int threads) const {
    const int64_t blocks = std::max(
        ceil_div(squares_, kMostBlockSquares),
        std::min(ceil_div(threads, filters_.ranges()), ceil_div(squares_, kLeastBlockSquares)));
    return round_up(ceil_div(squares_, blocks), kernel_.tile_rows());
  }

  bool run_if_finite(const Frame& frame) const {
    const int64_t width = filters_.width();
    std::atomic is_finite = true;
    const auto cycles = static_cast<double>(block_ * channels_ * width);
    pool_.run_ranges(ceil_div(squares_, block_) * filters_.ranges(), cycles,
                     [&](int64_t begin, int64_t end) {
                       Terms pixels{.stride = Terms::stride_for(block_ * channels_)};
                       Terms products{.stride = Terms::stride_for(block_ * width)};
                       pixels.data = reinterpret_cast<float*>(thread_scratch(
                           ScratchUse::Products,
                           (pixels.size() + products.size() + 4 * block_ * width) * sizeof(float) +
                               kVectorBytes));
                       products.data = pixels.data + pixels.size();
                       Epilogue::Runner epilogue(epilogue_, frame);
                       for (int64_t task = begin; task < end && is_finite; ++task) {
                         const auto [block, range] = std::div(task, filters_.ranges());
                         const int64_t first = block * block_;
                         const int64_t count = std::min(block_, squares_ - first);
                         if (task == begin || range == 0)
                           transform_image(frame, first, count, pixels);
                         multiply(pixels, count, range, products);
                         if (!finish(products, first, count, range, epilogue)) is_finite = false;
                       }
                     });
    return is_finite;
  }

  void transform_image(const Frame& frame, int64_t first, int64_t count, Terms terms) const {
    const int64_t height = image_.shape[1];
    const int64_t width = image_.shape[2];
    for (int64_t square = 0; square < count; ++square) {
      const auto [lines, across] = std::div(first + square, across_);
      const auto [batch, line] = std::div(lines, lines_);
      const float* const image =
          frame[image_.place].as<float>() + batch * height * width * channels_;
      std::array<const float*, kWinogradTerms> pixels;
      for (int i = 0; i < kWinogradTerms; ++i) {
        const int64_t y = 2 * line - before_[0] + i / 4;
        const int64_t x = 2 * across - before_[1] + i % 4;
        const bool is_inside = y >= 0 && y < height && x >= 0 && x < width;
        pixels[i] = is_inside ? image + (y * width + x) * channels_ : zeros_.data();
      }
      transforms_.of_pixels(pixels, channels_, terms.data + square * channels_, terms.stride);
    }
  }

  void multiply(Terms pixels, int64_t count, int64_t range, Terms products) const {
    const Panels& panels = filters_.panels();
    std::array<const std::byte*, kMostBlockSquares> rows;
    for (int term = 0; term < kWinogradTerms; ++term) {
      for (int64_t row = 0; row < count; ++row)
        rows[row] = reinterpret_cast<const std::byte*>(pixels.data + term * pixels.stride +
                                                       row * channels_);
      for (int64_t panel = 0; panel < panels.count(); ++panel) {
        float* const out = products.data + term * products.stride + panels.first_column(panel);
        kernel_.multiply({rows.data(), count, 1}, panels, panel,
                         static_cast<std::byte*>(transformed_->data()) +
                             panels.offset(range * kWinogradTerms + term, panel),
                         reinterpret_cast<std::byte*>(out), filters_.width());
      }
    }
  }

  // The squares of one line make two runs of the result's pixels.
  bool finish(Terms products, int64_t first, int64_t count, int64_t range,
              Epilogue::Runner& epilogue) const {
    const int64_t width = filters_.width();
    const std::array runs{products.data + products.size(),
                          products.data + products.size() + 2 * block_ * width};
    bool is_finite = true;
    for (int64_t square = 0; square < count;) {
      const auto [lines, across] = std::div(first + square, across_);
      const auto [batch, line] = std::div(lines, lines_);
      const int64_t length = std::min(count - square, across_ - across);
      const int64_t corner = (batch * result_[1] + 2 * line) * result_[2] + 2 * across;
      for (int64_t i = 0; i < length; ++i, ++square) {
        for (const int64_t pixel : {corner + 2 * i, corner + result_[2] + 2 * i})
          epilogue.matrices_at(pixel, range * width).prefetch(0, 2, 0, width);
        is_finite &= transforms_.of_products(products.data + square * width, products.stride, width,
                                             runs[0] + 2 * i * width, runs[1] + 2 * i * width);
      }
      for (int64_t down = 0; down < 2 && 2 * line + down < result_[1]; ++down) {
        epilogue.finish(reinterpret_cast<std::byte*>(runs[down]), corner + down * result_[2],
                        std::min(2 * length, result_[2] - 2 * across), range * width,
                        filters_.columns(range));
      }
    }
    return is_finite;
  }

  GemmKernel kernel_{portable_microkernels(DType::Float32)};
  WinogradTransforms transforms_ = WinogradTransforms::choose();
  Array image_;
  Shape result_;
  Shape before_;
  int64_t channels_;
  int64_t lines_;   // Of squares, in one image.
  int64_t across_;  // The squares of a line.
  int64_t squares_;
  WinogradFilters filters_;
  std::optional<Tensor> transformed_;
  int64_t block_;
  Epilogue epilogue_;
  std::vector<float> zeros_;
  LaunchPtr plain_;
  ThreadPool& pool_;
};

bool suits_winograd(ir::Value call) {
  const ir::Conv& conv = *call.node().as<ir::Conv>();
  const ir::Value filters = call.operand(1);
  const std::vector<int64_t> ones{1, 1};
  return call.type() == DType::Float32 && filters.type() == DType::Float32 &&
         has_stored_weights(call) && conv.groups == 1 && conv.strides == ones &&
         conv.dilations == ones && known_equal(filters.size(1), 3) &&
         known_equal(filters.size(2), 3) &&
         filters.size(3).known().value_or(0) >= kLeastWinogradChannels;
}

// Few filters would not repay the transforms, nor would a small image the larger weights.
bool repays_transforms(ir::Value call) {
  constexpr int64_t kLeastFilters = 16;
  constexpr int64_t kLeastSide = 8;
  return call.size(3).estimate() >= kLeastFilters &&
         std::min(call.size(1).estimate(), call.size(2).estimate()) >= kLeastSide;
}

}  // namespace

TableRow winograd_row(ThreadPool& pool, PackedWeights& packed) {
  return {{.name = "winograd",
           .kind = Implementation::Kind::Convolution,
           .summary = "3 x 3 filters of float32, in 16 products for four pixels",
           .accepts = suits_winograd,
           .is_preferred = repays_transforms,
           .reads_in_place = convolution_reads_in_place},
          [&](const Call& call, const Binder& binder) {
            return std::make_shared<WinogradLaunch>(call, binder, pool, packed);
          }};
}

}  // namespace onnxfuse::backend::cpu
