// Products of float32 on tensor cores, at float32's precision. A factor is the sum of a head and a
// tail of 11 digits each, and of their four products only that of the tails is too small to matter.

constexpr u32 kHeadDigits = 0xFFFFE000;

// Heads are rounded here, so that the tails have either sign and what is left out has no bias.
struct SplitRows {
  Pack<u32, 4> heads, tails;

  SplitRows() = default;

  DEVICE explicit SplitRows(Pack<u32, 4> whole) {
    EACH(i, 4) {
      heads.at[i] = whole.at[i] + (~kHeadDigits + 1) / 2 & kHeadDigits;
      tails.at[i] = bitcast<u32>(bitcast<f32>(whole.at[i]) - bitcast<f32>(heads.at[i]));
    }
  }
};

// Tensor cores truncate as they add, so these are for short sums.
struct SplitSums {
  f32 large[2][2], small[2][2];

  DEVICE void add(const SplitRows& a, f32 b0, f32 b1) {
    const u32 head0 = bitcast<u32>(b0) & kHeadDigits, head1 = bitcast<u32>(b1) & kHeadDigits;
    multiply_fragments<tf32>(small[0], small[1], a.tails, head0, head1);
    multiply_fragments<tf32>(large[0], large[1], a.heads, head0, head1);
    multiply_fragments<tf32>(small[0], small[1], a.heads, bitcast<u32>(b0 - bitcast<f32>(head0)),
                             bitcast<u32>(b1 - bitcast<f32>(head1)));
  }

  // The tail of an infinity is NaN.
  DEVICE f32 whole(int row, int i) const {
    return fabsf(large[row][i]) == 1 / 0.F ? large[row][i] : large[row][i] + small[row][i];
  }
};
