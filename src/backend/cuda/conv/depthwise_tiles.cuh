// A depthwise convolution of halves on tensor cores. Along a row, a filter is a banded matrix. With
// two channels interleaved in it, a lane's share of an operand is one word of one pixel, so nothing
// is transposed.
//
// The batch is taken as one tall image, in segments of a few rows. A block has a segment for each
// warp, 8 columns and 32 channels. A warp multiplies 4 of those channels, in all the segments.
//
// Given: `Pixel`, `Epilogue`, `kChannels`, `kIsAligned`, `kSegmentRows`, `kResidentBlocks`,
// `kSharedBytes` and the extents `kTaps`. The result is as high as the image.

constexpr int kSegments = 8, kColumns = 8, kBlockChannels = 32, kWordChannels = 4;
constexpr int kWords = kBlockChannels / kWordChannels;
constexpr int kHeight = kSegments * kSegmentRows + kTaps.down - 1;
constexpr int kWidth = (kColumns + kTaps.across) / 2 * 2;

// Four neighbouring results see this many groups of four pixels.
constexpr int kGroups = (kTaps.across + 6) / 4;

// The image, and then the results. Words are shuffled, so that the same one of 8 neighbouring
// pixels in two rows that lie an odd way apart is spread over all the banks.
struct Tile {
  Word<8> words[kHeight][kWidth][kWords];

  static DEVICE u32 shuffle(u32 row, u32 x) { return x & 6 | row & 1; }

  // `down` and `groups` are known when compiling, and cost no arithmetic.
  DEVICE Word<8>& at(u32 row, u32 x, u32 word, int down = 0, int groups = 0) {
    Word<8>* first = &words[row][x][word ^ shuffle(row, x) ^ shuffle(down, 4 * groups)];
    return first[(down * kWidth + 4 * groups) * kWords];
  }
};
static_assert(sizeof(Tile) == kSharedBytes);

// A selection leaves each half free to go to the register that a product wants. After a conditional
// load, the assembler copies them again for each product.
DEVICE Word<8> read_or_zero(const Word<8>& from, bool exists) {
  Word<8> word;
  asm volatile(
      "{\n.reg .pred exists;\nsetp.ne.b32 exists, %3, 0;\nld.shared.v2.u32 {%0, %1}, [%2];\n"
      "selp.u32 %0, %0, 0, exists;\nselp.u32 %1, %1, 0, exists;\n}"
      : "=&r"(word.parts[0]), "=&r"(word.parts[1])
      : "r"(shared_address(&from)), "r"(i32{exists})
      : "memory");
  return word;
}

struct Geometry {
  u32 segments;  // Of the whole batch.
  Divisor image_segments;
  u32 lines;  // Likewise.
  u32 height, width;
  i32 top, left;
  u32 columns;
};

struct Segment {
  u32 row;   // Within its image. Beyond that if the segment does not exist.
  u32 line;  // Within the batch.

  DEVICE Segment(const Geometry& sizes, u32 number) {
    const u32 last = Min(number, sizes.segments - 1);
    row = last % sizes.image_segments * kSegmentRows;
    line = last / sizes.image_segments * sizes.height + row;
    if (number != last) row = 1U << 31;
  }
};

struct Block {
  const Pixel* image;
  const Pixel* filters;
  const Geometry& sizes;
  Tile& tile;
  u32 first_segment, column, channel;
  u32 first_line = Segment(sizes, first_segment).line;

  DEVICE void fetch() const {
    const u32 word = threadIdx.x % kWords, first_row = threadIdx.x / (16 * kWords);
    const u32 own_channel = channel + word * kWordChannels;
    for (u32 x = threadIdx.x / kWords % 16; x < kWidth; x += 16) {
      const i32 line = first_line - sizes.top + first_row, own_x = column - sizes.left + x;
      const u32 lines = u32(own_x) < sizes.width && own_channel < kChannels ? sizes.lines : 0;
      const Pixel* from = image + (i64{line} * sizes.width + own_x) * kChannels + own_channel;
      Word<8>* to = &tile.at(first_row, x, word);
      EACH(i, (kHeight + 1) / 2) {
        if (2 * i + 1 == kHeight && first_row == 1) break;
        const bool exists = u32(line + 2 * i) < lines;
        if (kIsAligned) {
          asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(shared_address(to)),
                       "l"(from), "r"(exists ? 8 : 0));
        } else {
          *to = bitcast<Word<8>>(load<kWordChannels, 2>(from, exists ? kWordChannels : 0));
        }
        from += u64{sizes.width} * (2 * kChannels);
        to += 2 * kWidth * kWords;
      }
    }
    end_fetches();
  }

  // The filters of a word's channels are interleaved.
  DEVICE const Pixel* filter_of(u32 own) const {
    return filters + own / kWordChannels * (kWordChannels * kTaps.down * kTaps.across) +
           own % kWordChannels;
  }

  // For each row of the window, group of pixels and pair of channels.
  struct Bands {
    u32 at[kTaps.down][kGroups][2];
  };

  DEVICE Bands read_bands() const {
    const u32 lane = threadIdx.x % 32, side = lane / 4 % 2;
    const Pixel* own =
        filter_of(Min<u32>(channel + threadIdx.x / 32 * kWordChannels, kChannels - 4));
    Bands bands;
    EACH(down, kTaps.down) EACH(group, kGroups) {
      const i32 tap = 4 * group + lane % 4 - lane / 8;
      const Word<8> weights = load_word_if<8>(u32(tap) < kTaps.across,
                                              own + (down * kTaps.across + tap) * kWordChannels);
      EACH(pair, 2) bands.at[down][group][pair] = weights.parts[pair] & 0xFFFFU << 16 * side;
    }
    return bands;
  }

  // A quad of lanes has four columns of two segments. Gives false if any result is NaN.
  DEVICE bool multiply(const Bands& bands) const {
    const u32 lane = threadIdx.x % 32, word = threadIdx.x / 32, x = lane % 8;
    const Segment own[] = {{sizes, first_segment + lane / 8},
                           {sizes, first_segment + lane / 8 + 4}};
    f32 totals[kSegmentRows][2][2][2] = {};
    EACH(y, kSegmentRows + kTaps.down - 1) {
      Word<8> pixels[kGroups][2];
      EACH(side, 2) EACH(group, kGroups) {
        const bool fits = 4 * group + kColumns <= kWidth || x + 4 * group < kWidth;
        pixels[group][side] =
            read_or_zero(tile.at(own[side].line - first_line, fits ? x : x - 4, word, y, group),
                         fits && own[side].row - sizes.top + y < sizes.height);
      }
      EACH(half, (kGroups + 1) / 2) EACH(down, kTaps.down) EACH(pair, 2) {
        if (y < down || y - down >= kSegmentRows) continue;
        auto& [upper, lower] = totals[y - down][pair];
        const int first = 2 * half, second = Min(first + 1, kGroups - 1);
        const auto words = [&](int group, int side) { return pixels[group][side].parts[pair]; };
        const auto& band = bands.at[down];
        first == second ? multiply_short_fragments<Pixel>(upper, lower, words(first, 0),
                                                          words(first, 1), band[first][pair])
                        : multiply_fragments<Pixel>(upper, lower,
                                                    {words(first, 0), words(first, 1),
                                                     words(second, 0), words(second, 1)},
                                                    band[first][pair], band[second][pair]);
      }
    }
    __syncwarp();  // No other warp touches this one's words.
    f32 sum = 0;
    EACH(row, kSegmentRows) EACH(side, 2) {
      Word<8>& results = tile.at(lane / 8 * kSegmentRows, x, word, 4 * side * kSegmentRows + row);
      Word<8> pairs;
      EACH(pair, 2) {
        const auto& [even, odd] = totals[row][pair][side];
        pairs.parts[pair] = narrow_pair<Pixel>(even, odd);
        sum += even + odd;
      }
      results = pairs;
    }
    return sum == sum;
  }

  // The zeros of a band spread an infinity or a NaN to windows that do not cover it.
  DEVICE void multiply_plainly() const {
    const Segment own(sizes, first_segment + threadIdx.x / 32);
    const u32 lane = threadIdx.x % 32, own_channel = Min<u32>(channel + lane, kChannels - 1);
#pragma unroll 1
    for (u32 result = 0; result < kSegmentRows * kColumns; ++result) {
      const i32 row = result / kColumns, x = result % kColumns;
      f32 total = 0;
#pragma unroll 1
      for (i32 tap = 0; tap < kTaps.down * kTaps.across; ++tap) {
        const i32 y = row + tap / kTaps.across - sizes.top;
        const u32 own_x = column + x + tap % kTaps.across - sizes.left;
        const bool exists = own.row + y < sizes.height && own_x < sizes.width;
        const i64 pixel = (i64{own.line} + y) * sizes.width + own_x;
        total = fmaf(exists ? widen(image[pixel * kChannels + own_channel]) : 0,
                     widen(filter_of(own_channel)[tap * kWordChannels]), total);
      }
      Word<8>& word = tile.at(threadIdx.x / 32 * kSegmentRows + row, x, lane / kWordChannels);
      reinterpret_cast<Pixel*>(&word)[lane % kWordChannels] = narrow<Pixel>(total);
    }
  }

  // A warp has one segment.
  DEVICE void finish(const Epilogue& epilogue) const {
    constexpr int kPixelRuns = kBlockChannels / kRun,
                  kPart = kRun < kWordChannels ? kRun : kWordChannels;
    const u32 warp = threadIdx.x / 32;
    const Segment own(sizes, first_segment + warp);
    if (own.row >= sizes.height) return;
    const u32 last_row = sizes.height - 1 - own.row;
#pragma unroll 1
    for (u32 run = threadIdx.x % 32; run < kColumns * kPixelRuns; run += 32) {
      const u32 x = run / kPixelRuns, within = run % kPixelRuns * kRun;
      if (column + x >= sizes.columns || channel + within >= kChannels) continue;
      const auto position = [&](u32 row) {
        return Position{(own.line + Min(row, last_row)) * sizes.columns + column + x,
                        channel + within};
      };
      Epilogue::Loads loads[kSegmentRows];
      EACH(row, kSegmentRows) loads[row] = epilogue.fetch(position(row));
      EACH(row, kSegmentRows) {
        Pack<Pack<Product, kPart>, kRun / kPart> parts;
        EACH(i, kRun / kPart) {
          const Word<8>& word = tile.at(warp * kSegmentRows, x, within / kWordChannels + i, row);
          parts.at[i] = read<kPart, 2 * kPart>(reinterpret_cast<const Product*>(&word) +
                                               within % kWordChannels);
        }
        const Pack<Product, kRun> products[] = {bitcast<Pack<Product, kRun>>(parts)};
        epilogue.finish(position(row), products, loads[row], row <= last_row);
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(32 * kSegments, kResidentBlocks)
    depthwise_tiles(const Pixel* image, const Pixel* filters, Divisor blocks_across, u32 segments,
                    Divisor image_segments, u32 lines, u32 height, u32 width, i32 top, i32 left,
                    u32 columns, EPILOGUE_PARAMETERS) {
  extern __shared__ Tile tile[];
  constexpr int kChannelBlocks = (kChannels + kBlockChannels - 1) / kBlockChannels;
  const Geometry sizes{segments, image_segments, lines, height, width, top, left, columns};
  const u32 place = blockIdx.x / kChannelBlocks;
  const Block block{image,
                    filters,
                    sizes,
                    *tile,
                    place / blocks_across * kSegments,
                    place % blocks_across * kColumns,
                    blockIdx.x % kChannelBlocks * kBlockChannels};
  await_predecessor();
  block.fetch();
  const Block::Bands bands = block.read_bands();
  await_fetches<0>();
  if (!__syncthreads_and(block.multiply(bands))) {
    block.multiply_plainly();
    __syncwarp();
  }
  block.finish({EPILOGUE_ARGUMENTS});
}
