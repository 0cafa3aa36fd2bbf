// A product of few rows, at the speed of reading the weights. These go straight to the registers in
// which the tensor cores take them, as the larger operand. A block has `kStrips` strips of columns,
// and its warps share out the depth.
//
// Given: `Left`, `Epilogue`, `kPanels`, `kIsCoded`, `kStrips`, `kWarps`; `kRowGroups`, of 8 rows;
// and `kAhead`, the steps that a warp has in flight, which divide the depth.

// Halves, as a `CodedStrip` gives them.
struct PlainStrip {
  struct Packet {
    Word<16> words[2][2];

    DEVICE Word<16> weights(int side, int half) const { return words[side][half]; }
  };

  const u8* sides[2];

  PlainStrip() = default;

  DEVICE PlainStrip(const u8* data, const u8*, const ProductSizes& sizes, u32 column) {
    EACH(side, 2) {
      const i32 own = column + 8 * side + threadIdx.x % 32 / 4;
      sides[side] =
          data + Min(own, kPanels * sizes.columns - 1) * sizes.right.line + threadIdx.x % 4 * 16;
    }
  }

  DEVICE Packet fetch(u32 step) const {
    Packet packet;
    EACH(side, 2) EACH(half, 2) {
      packet.words[side][half] =
          stream_word<16>(sides[side] + u64{step} * kStepBytes + half * (kStepBytes / 2));
    }
    return packet;
  }
};

template <bool kCondition>
struct StripOf : CodedStrip {
  using CodedStrip::CodedStrip;
};
template <>
struct StripOf<false> : PlainStrip {
  using PlainStrip::PlainStrip;
};
using Strip = StripOf<kIsCoded>;

constexpr int kPanelStrips = kStrips / kPanels;
constexpr int kPanelColumns = kPanelStrips * kStripWidth;

extern "C" __global__ void __launch_bounds__(32 * kWarps, kResidentBlocks)
    few_rows(const u8* rows, const u8* weights, const u8* parameters, Word<16>*,
             const __grid_constant__ ProductSizes sizes, EPILOGUE_PARAMETERS) {
  const Epilogue epilogue{EPILOGUE_ARGUMENTS};
  const u32 lane = threadIdx.x % 32, warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  const u32 first_column = blockIdx.x * kPanelColumns, steps = sizes.steps;
  Strip strips[kStrips];
  EACH(i, kStrips) {
    const i32 column = first_column + i % kPanelStrips * kStripWidth;
    strips[i] = Strip(weights, parameters, sizes,
                      Min(column, sizes.columns - 1) / kStripWidth * kStripWidth +
                          i / kPanelStrips * sizes.columns);
  }
  Strip::Packet packets[kAhead][kStrips];
  const auto fetch = [&](u32 first) {
    EACH(ahead, kAhead) EACH(i, kStrips) packets[ahead][i] = strips[i].fetch(first + ahead);
  };
  // The kernel before this one is still running, and weights do not depend on it.
  if (warp * kAhead < steps) fetch(warp * kAhead);
  await_predecessor();

  const auto position_of = [&](u32 result) {
    return Position{Min<u32>(result / kPanelColumns, sizes.rows - 1),
                    Min<u32>(first_column + result % kPanelColumns, sizes.columns - 1)};
  };
  const u32 results = sizes.rows * kPanelColumns;
  Epilogue::Loads loads = {};
  if (threadIdx.x < results) loads = epilogue.fetch(position_of(threadIdx.x));

  const u8* own_rows[kRowGroups];
  EACH(group, kRowGroups) {
    own_rows[group] =
        rows + Min<i32>(8 * group + lane / 4, sizes.rows - 1) * sizes.left.line + lane % 4 * 16;
  }
  f32 totals[kStrips][kRowGroups][2][2] = {};
#pragma unroll 1
  for (u32 first = warp * kAhead; first < steps;) {
    Word<16> words[kAhead][2][kRowGroups];
    EACH(ahead, kAhead) EACH(half, 2) EACH(group, kRowGroups) {
      words[ahead][half][group] = load_word<16>(own_rows[group] + u64{first} * kStepBytes +
                                                (2 * ahead + half) * (kStepBytes / 2));
    }
    EACH(ahead, kAhead) EACH(half, 2) {
      const auto& x = words[ahead][half];
      // The order within 32 of the depth is not the hardware's, but is the same on both sides.
      EACH(i, kStrips) {
        const Word<16> upper = packets[ahead][i].weights(0, half);
        const Word<16> lower = packets[ahead][i].weights(1, half);
        EACH(j, 2) EACH(group, kRowGroups) {
          multiply_fragments<Left>(totals[i][group][0], totals[i][group][1],
                                   {upper.parts[2 * j], lower.parts[2 * j], upper.parts[2 * j + 1],
                                    lower.parts[2 * j + 1]},
                                   x[group].parts[2 * j], x[group].parts[2 * j + 1]);
        }
      }
    }
    first += kWarps * kAhead;
    if (first < steps) fetch(first);
  }

  __shared__ f32 board[kWarps][8 * kRowGroups][kStrips * kStripWidth + 4];
  EACH(i, kStrips) EACH(group, kRowGroups) EACH(side, 2) EACH(row, 2) {
    board[warp][8 * group + lane % 4 * 2 + row][i * kStripWidth + 8 * side + lane / 4] =
        totals[i][group][side][row];
  }
  __syncthreads();
#pragma unroll 1
  for (u32 result = threadIdx.x; result < results; result += 32 * kWarps) {
    if (result != threadIdx.x) loads = epilogue.fetch(position_of(result));
    Pack<Product, 1> products[kPanels];
    EACH(panel, kPanels) {
      f32 sum = 0;
      EACH(other, kWarps) {
        sum += board[other][result / kPanelColumns][panel * kPanelColumns + result % kPanelColumns];
      }
      products[panel] = {narrow<Product>(sum)};
    }
    epilogue.finish(position_of(result), products, loads,
                    first_column + result % kPanelColumns < sizes.columns);
  }
}
