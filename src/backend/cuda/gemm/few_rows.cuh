// A product of few rows, at the speed of reading the weights. These go straight to the registers in
// which the tensor cores take them, as the larger operand. A block has `kStrips` strips of columns,
// and its warps share out the depth.
//
// Given: `Left`, `Epilogue`, `kPanels`, `kIsCoded`, `kStrips`, `kWarps`; `kRowGroups`, of 8 rows,
// and `kHasRowBlocks` if there may be more rows than those; and `kAhead`, the steps that a warp has
// in flight, which divide the depth.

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

using Strip = Choice<kIsCoded, CodedStrip, PlainStrip>::Type;

// A lane's eight elements of a row, from half a step.
struct RowPacket {
  static constexpr int kWords = sizeof(Left) / 2;
  static constexpr int kPieces = kScalesSums ? 3 : 1;

  Word<16> words[kWords];

  // Halves that add up to them exactly, smallest first.
  DEVICE Pack<Word<16>, kPieces> pieces() const {
    Pack<Word<16>, kPieces> split{words[0]};
    if constexpr (kScalesSums) {
      auto rest = bitcast<Pack<f32, 4 * kWords>>(*this);
      EACH(piece, kPieces) EACH(pair, 4) {
        f32* both = rest.at + 2 * pair;
        split.at[kPieces - 1 - piece].parts[pair] =
            __byte_perm(bitcast<u32>(both[0]), bitcast<u32>(both[1]), 0x7632);
        EACH(i, 2) {
          const f32 head = bitcast<f32>(bitcast<u32>(both[i]) & 0xFFFF0000);
          both[i] =
              piece == 0 && both[i] == head ? 0 : both[i] - head;  // An infinity leaves nothing.
        }
      }
    }
    return split;
  }
};

// Adds half a step of a strip times some groups of rows. The order within it is not the hardware's,
// but is the same on both sides.
template <typename Packet>
DEVICE void multiply_half(f32 (&totals)[kRowGroups][2][2], const Packet& packet, int half,
                          const Pack<Word<16>, RowPacket::kPieces> (&rows)[kRowGroups]) {
  const Word<16> upper = packet.weights(0, half), lower = packet.weights(1, half);
  f32 unscaled[kRowGroups][2][2] = {};
  auto& sums = kScalesSums ? unscaled : totals;
  EACH(piece, RowPacket::kPieces) EACH(j, 2) EACH(group, kRowGroups) {
    const u32* x = rows[group].at[piece].parts + 2 * j;
    multiply_fragments<Expanded>(
        sums[group][0], sums[group][1],
        {upper.parts[2 * j], lower.parts[2 * j], upper.parts[2 * j + 1], lower.parts[2 * j + 1]},
        x[0], x[1]);
  }
  if constexpr (kScalesSums) {
    EACH(group, kRowGroups) EACH(side, 2) EACH(row, 2) {
      totals[group][side][row] =
          fmaf(sums[group][side][row], packet.scale(side, half), totals[group][side][row]);
    }
  }
}

// Half of the steps in flight are asked for again while the other half is multiplied.
constexpr int kRefill = kAhead % 2 == 0 ? kAhead / 2 : 1;

constexpr int kBlockRows = 8 * kRowGroups;
constexpr int kPanelStrips = kStrips / kPanels;
constexpr int kPanelColumns = kPanelStrips * kStripWidth;

extern "C" __global__ void __launch_bounds__(32 * kWarps, kResidentBlocks)
    few_rows(const u8* rows, const u8* weights, const u8* parameters, Word<16>*,
             const __grid_constant__ ProductSizes sizes, EPILOGUE_PARAMETERS) {
  const Epilogue epilogue{EPILOGUE_ARGUMENTS};
  const u32 lane = threadIdx.x % 32, warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  const u32 blocks_down = kHasRowBlocks ? (sizes.rows + kBlockRows - 1) / kBlockRows : 1;
  const u32 first_row = blockIdx.x % blocks_down * kBlockRows;
  const u32 first_column = blockIdx.x / blocks_down * kPanelColumns, steps = sizes.steps;
  Strip strips[kStrips];
  EACH(i, kStrips) {
    const i32 column = first_column + i % kPanelStrips * kStripWidth;
    strips[i] = Strip(weights, parameters, sizes,
                      Min(column, sizes.columns - 1) / kStripWidth * kStripWidth +
                          i / kPanelStrips * sizes.columns);
  }
  Strip::Packet packets[kAhead][kStrips];
  const auto fetch_weights = [&](u32 first, int ahead) {
    EACH(i, kStrips) packets[ahead][i] = strips[i].fetch(first + ahead);
  };
  // The kernel before this one is still running, and weights do not depend on it.
  if (warp * kAhead < steps) EACH(ahead, kAhead) fetch_weights(warp * kAhead, ahead);
  await_predecessor();

  const auto position_of = [&](u32 result) {
    return Position{first_row + result / kPanelColumns,
                    Min<u32>(first_column + result % kPanelColumns, sizes.columns - 1)};
  };
  const u32 results = Min<u32>(sizes.rows - first_row, kBlockRows) * kPanelColumns;
  Epilogue::Loads loads = {};
  if (threadIdx.x < results) loads = epilogue.fetch(position_of(threadIdx.x));

  const RowPacket* own_rows[kRowGroups];
  EACH(group, kRowGroups) {
    const i32 row = Min<i32>(first_row + 8 * group + lane / 4, sizes.rows - 1);
    own_rows[group] = reinterpret_cast<const RowPacket*>(rows + row * sizes.left.line) + lane % 4;
  }
  RowPacket row_packets[kAhead][2][kRowGroups];
  const auto fetch_rows = [&](u32 first, int ahead) {
    EACH(half, 2) EACH(group, kRowGroups) EACH(i, RowPacket::kWords) {
      row_packets[ahead][half][group].words[i] =
          load_word<16>(own_rows[group][8 * u64{first} + 8 * ahead + 4 * half].words + i);
    }
  };
  if (warp * kAhead < steps) EACH(ahead, kAhead) fetch_rows(warp * kAhead, ahead);

  f32 totals[kStrips][kRowGroups][2][2] = {};
#pragma unroll 1
  for (u32 first = warp * kAhead; first < steps;) {
    first += kWarps * kAhead;
    EACH(ahead, kAhead) {
      EACH(half, 2) {
        Pack<Word<16>, RowPacket::kPieces> pieces[kRowGroups];
        EACH(group, kRowGroups) pieces[group] = row_packets[ahead][half][group].pieces();
        EACH(i, kStrips) multiply_half(totals[i], packets[ahead][i], half, pieces);
      }
      if ((ahead + 1) % kRefill != 0 || first >= steps) continue;
      EACH(i, kRefill) fetch_weights(first, ahead + 1 - kRefill + i);
      EACH(i, kRefill) fetch_rows(first, ahead + 1 - kRefill + i);
    }
  }

  __shared__ f32 board[kWarps][kBlockRows][kStrips * kStripWidth + 4];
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
  epilogue.post();
}
