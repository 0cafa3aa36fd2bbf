// A depthwise convolution. A thread has a patch of the result for a run of channels. It reads each
// pixel that the patch sees just once, and uses it for every window that covers it.
//
// Given: `Pixel`, `Epilogue`, `kChannels`, `kPixelBytes`, `kIsUnrolled`, and the extents `kPatch`,
// `kTaps`, `kStride` and `kDilation`.

DEVICE constexpr int reach(int patch, int stride, int taps, int dilation) {
  return (patch - 1) * stride + (taps - 1) * dilation + 1;
}
constexpr int kHeight = reach(kPatch.down, kStride.down, kTaps.down, kDilation.down);
constexpr int kWidth = reach(kPatch.across, kStride.across, kTaps.across, kDilation.across);

using Run = Pack<Word<kPixelBytes>, kRun * sizeof(Pixel) / kPixelBytes>;

// Bytes are summed as floats, which is exact for as many taps as a window may have here.
extern "C" __global__ void __launch_bounds__(128, kResidentBlocks)
    depthwise_patches(const Pixel* image, const f32* __restrict__ filters, const Pixel* fill,
                      u32 threads, Divisor patches_down, Divisor patches_across, u32 height,
                      u32 width, i32 top, i32 left, u32 rows, u32 columns, EPILOGUE_PARAMETERS) {
  const Epilogue epilogue{EPILOGUE_ARGUMENTS};
  const u32 thread = thread_number(), channel = thread % (kChannels / kRun) * kRun;
  const u32 patch = thread / (kChannels / kRun), line = patch / patches_across;
  const u32 batch = line / patches_down, row = line % patches_down * kPatch.down;
  const u32 column = patch % patches_across * kPatch.across;
  const i32 first_y = row * kStride.down - top, first_x = column * kStride.across - left;
  await_predecessor();
  if (thread >= threads) return;

  Pack<Pixel, kRun> padding = {};
  if constexpr (kSame<Pixel, u8>) EACH(i, kRun) padding.at[i] = *fill;
  const Pixel* corner =
      image + ((i64{batch} * height + first_y) * width + first_x) * kChannels + channel;
  Run pixels[kWidth];
  const auto fetch = [&](int y) {
    const Pixel* from = corner + i64{y} * width * kChannels;
    const u32 visible_width = y < kHeight && u32(first_y + y) < height ? width : 0;
    EACH(x, kWidth) EACH(i, sizeof(Run) / kPixelBytes) {
      pixels[x].at[i] = load_word_if(u32(first_x + x) < visible_width,
                                     from + x * kChannels + i * kPixelBytes / sizeof(Pixel),
                                     bitcast<Run>(padding).at[i]);
    }
  };
  fetch(0);
  f32 totals[kPatch.down][kPatch.across][kRun] = {};
#pragma unroll(kIsUnrolled ? kHeight : 1)
  for (int y = 0; y < kHeight; ++y) {
    f32 values[kWidth][kRun];
    EACH(x, kWidth) EACH(i, kRun) values[x][i] = widen(bitcast<Pack<Pixel, kRun>>(pixels[x]).at[i]);
    // The next row is on its way while this one is used.
    if (!kIsUnrolled || y + 1 < kHeight) fetch(y + 1);
    EACH(down, kPatch.down) {
      const u32 dy = y - down * kStride.down;
      if (dy % kDilation.down != 0 || dy / kDilation.down >= kTaps.down) continue;
      const f32* taps = filters + channel + dy / kDilation.down * kTaps.across * kChannels;
      EACH(tap, kTaps.across) {
        const auto weights = read<kRun, (kRun < 4 ? 4 * kRun : 16)>(taps + tap * kChannels);
        EACH(across, kPatch.across) EACH(i, kRun) {
          totals[down][across][i] =
              fmaf(values[across * kStride.across + tap * kDilation.across][i], weights.at[i],
                   totals[down][across][i]);
        }
      }
    }
  }

  EACH(down, kPatch.down) {
    const auto position = [&](int across) {
      return Position{
          (batch * rows + Min(row + down, rows - 1)) * columns + Min(column + across, columns - 1),
          channel};
    };
    Epilogue::Loads loads[kPatch.across];
    EACH(across, kPatch.across) loads[across] = epilogue.fetch(position(across));
    EACH(across, kPatch.across) {
      Pack<Product, kRun> products[1];
      EACH(i, kRun) products[0].at[i] = narrow<Product>(totals[down][across][i]);
      epilogue.finish(position(across), products, loads[across],
                      row + down < rows && column + across < columns);
    }
  }
}
