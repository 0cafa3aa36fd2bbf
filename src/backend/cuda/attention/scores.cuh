// What both attention kernels do to a tile of scores, as it lies in the registers of a warp.
//
// Given, besides what key_tiles.cuh takes: `T`; a warp's `kKeys`, and its `kBands` of 16 queries;
// `kZeroesHiddenRows` and `kZeroesUndefinedRows`.

constexpr int kOwnRows = 2 * kBands;
constexpr f32 kLog2E = 1.442695041F;
constexpr f32 kMinusInfinity = -1 / 0.F;

// Of a warp's matrix, a thread holds every eighth row from `lane / 4` on, and in each 8 columns the
// pair at `lane % 4 * 2`.
template <int kColumns>
struct Fragment {
  f32 at[kColumns / 8][kOwnRows][2];
};

#define ARRAY(type, name) type *name, i64 name##_batch, i64 name##_head, i64 name##_row
#define ROW(name, head, row) \
  (name + batch * name##_batch + (head) * name##_head + (row) * name##_row)

// Turns products into scores, for a thread's rows. One that does not exist repeats the last.
struct Scorer {
  const Programs& programs;
  f32 scale;
  i32 end;  // Of the keys.
  i32 batch;
  i32 heads[kOwnRows];
  i32 queries[kOwnRows];

  // These three give what the scores have yet to be multiplied by.
  DEVICE f32 score_any(Fragment<kKeys>& tile, Visit visit) const {
    const bool is_plain = !kHasScores && !(kHasMarks && visit.is_masked);
    if (!is_plain) run<kHasMarks, false>(tile, visit.first);
    const int count = end - visit.first - static_cast<int>(threadIdx.x % 4 * 2);
    if (visit.first + kKeys > end) {
      EACH(j, kKeys / 8) EACH(row, kOwnRows) EACH(i, 2) {
        if (8 * j + i >= count) tile.at[j][row][i] = kMinusInfinity;
      }
    }
    return is_plain ? scale : 1;
  }

  DEVICE f32 score_whole(Fragment<kKeys>& tile, Visit visit) const {
    if (kHasMarks && visit.is_masked) {
      run<true, true>(tile, visit.first);
      return 1;
    }
    if (kHasScores) run<false, true>(tile, visit.first);
    return kHasScores ? 1 : scale;
  }

  // For a tile that may be ragged. The general form is slower only for a program with loads, or
  // one that the masks make longer.
  DEVICE f32 score(Fragment<kKeys>& tile, Visit visit) const {
    constexpr bool kIsWorthBoth = kScoresReadMemory || (kHasScores && kHasMarks);
    const bool is_whole = kIsWorthBoth && visit.first + kKeys <= end && has_pairs();
    return is_whole ? score_whole(tile, visit) : score_any(tile, visit);
  }

  DEVICE bool has_pairs() const { return !kReadsPairs || programs.is_paired; }

  template <bool kIsMasked, bool kIsWhole>
  DEVICE void run(Fragment<kKeys>& tile, int first) const {
    first += threadIdx.x % 4 * 2;
    EACH(j, kKeys / 8) EACH(row, kOwnRows) EACH(i, 2) {
      const int key = kIsWhole || !kScoresReadMemory ? first + 8 * j + i
                                                     : Max(Min(first + 8 * j + i, end - 1), 0);
      f32& score = tile.at[j][row][i];
      score = kIsMasked ? programs.masked_scores<kIsWhole>(batch, heads[row], queries[row], key,
                                                           score * scale, i)
                        : programs.scores<kIsWhole>(batch, heads[row], queries[row], key,
                                                    score * scale, i);
    }
  }

  DEVICE f32 sink(int row) const { return programs.sinks(batch, heads[row], queries[row], 0); }
};

DEVICE f32 power_of_two(f32 a) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

// A score may be the lowest float, which has to cancel before it is scaled.
DEVICE f32 weight_of(f32 score, f32 base) { return power_of_two((score - base) * kLog2E); }

// What a row's weighted values are multiplied by, and whether it gives zeros instead.
struct Ending {
  f32 factor;
  bool is_zero;

  DEVICE Ending(f32 highest, f32 total, f32 sink) {
    if (kHasSinks) total += weight_of(sink, highest);
    factor = 1 / total;
    is_zero = (kZeroesHiddenRows && total == 0) || (kZeroesUndefinedRows && total != total);
  }
};

// A score may exceed the highest that is on record by this much, so most tiles rescale nothing.
constexpr f32 kSlack = 3;

// The softmax of a thread's part of its rows, over the keys so far.
struct RunningSoftmax {
  f32 highest[kOwnRows];
  f32 total[kOwnRows];

  static DEVICE RunningSoftmax empty() {
    RunningSoftmax softmax = {};
    EACH(row, kOwnRows) softmax.highest[row] = kMinusInfinity;
    return softmax;
  }

  // What weights are relative to.
  DEVICE f32 base(int row) const { return highest[row] == kMinusInfinity ? 0 : highest[row]; }

  // Gives the factor by which the earlier weights shrink.
  DEVICE f32 raise(int row, f32 score) {
    const f32 before = highest[row];
    if (score > before + kSlack) highest[row] = score;
    const f32 shrinkage = weight_of(before, base(row));
    total[row] *= shrinkage;
    return shrinkage;
  }

  // The scores are `tile` times `factor`, which is positive.
  DEVICE Pack<f32, kOwnRows> turn_into_weights(Fragment<kKeys>& tile, f32 factor) {
    // One fused operation scales and shifts a score. Beyond this, rounding the shift would show.
    constexpr f32 kLargestShift = kIsHalf<T> ? 256 : -1;
    Pack<f32, kOwnRows> shrinkages;
    bool is_far = false;
    EACH(row, kOwnRows) {
      f32 best[2] = {tile.at[0][row][0], tile.at[0][row][1]};
      EACH(j, kKeys / 8 - 1) EACH(i, 2) best[i] = fmaxf(best[i], tile.at[j + 1][row][i]);
      f32 top = fmaxf(best[0], best[1]);
      EACH(i, 2) top = fmaxf(top, __shfl_xor_sync(~0U, top, 1 << i));
      shrinkages.at[row] = raise(row, top * factor);
      is_far |= fabsf(base(row)) > kLargestShift;
    }
    const auto weigh = [&](int row, f32& score, f32 weight) {
      // With few queries there is time to sum the weights as the tensor cores will see them, which
      // cancels most of their rounding.
      constexpr bool kHasFewQueries = kTileKeys > kKeys;
      total[row] += score = kHasFewQueries ? widen(narrow<T>(weight)) : weight;
    };
    // Having the work in both branches also keeps it ahead of any wait that follows.
    if (is_far) {
      EACH(j, kKeys / 8) EACH(row, kOwnRows) EACH(i, 2) {
        weigh(row, tile.at[j][row][i], weight_of(tile.at[j][row][i] * factor, base(row)));
      }
    } else {
      EACH(j, kKeys / 8) EACH(row, kOwnRows) EACH(i, 2) {
        weigh(row, tile.at[j][row][i],
              power_of_two(fmaf(tile.at[j][row][i], factor * kLog2E, -base(row) * kLog2E)));
      }
    }
    return shrinkages;
  }

  // Over all the threads of a row. Every thread of the warp calls this.
  DEVICE f32 whole_total(int row) const {
    f32 sum = total[row];
    EACH(i, 2) sum += __shfl_xor_sync(~0U, sum, 1 << i);
    return sum;
  }

  DEVICE Ending end(int row, const Scorer& scorer) const {
    return {highest[row], whole_total(row), scorer.sink(row)};
  }
};

template <int kColumns>
DEVICE void shrink(Fragment<kColumns>& mixed, const Pack<f32, kOwnRows>& factors) {
  bool shrinks = false;
  EACH(row, kOwnRows) shrinks |= factors.at[row] != 1;
  if (!__any_sync(~0U, shrinks)) return;
  EACH(j, kColumns / 8) EACH(row, kOwnRows) EACH(i, 2) mixed.at[j][row][i] *= factors.at[row];
}

// The weights of a band for 16 keys, as the tensor cores take them.
template <typename Half>
DEVICE Pack<u32, 4> as_operand(const Fragment<kKeys>& weights, int step, int band) {
  Pack<u32, 4> words;
  EACH(i, 4) {
    const auto& pair = weights.at[2 * step + i / 2][2 * band + i % 2];
    words.at[i] = narrow_pair<Half>(pair[0], pair[1]);
  }
  return words;
}
