// A product on any GPU. A block of four warps has one task, and each warp a share of its rows.
//
// Given, besides what finish.cuh takes: `Left` and `Right`, the types of the operands; `kIsCoded`,
// `kStages` and `kSharedBytes`.

using LeftLoader = Choice<(kWindowAxes > 0), WindowLoader, LineLoader<true>>::Type;
using RightLoader = Choice<kIsCoded, CodeLoader<1>, LineLoader<false>>::Type;

union Shared {
  Stage stages[kStages];
  Staging staging[kLoaders / 32];
};
static_assert(sizeof(Shared) == kSharedBytes);

DEVICE f32 widen(tf32 x) { return x.value; }

// Without tensor cores, the same totals are computed with plain arithmetic.
template <typename A = Left, typename B = Right>
DEVICE void multiply_step(Totals& totals, Stage& stage, u32 first_row) {
  const u32 lane = threadIdx.x % 32;
  if constexpr (kHasTensorCores<A>) {
    EACH(part, kStepWords / 2) {
      Pack<u32, 4> a[kBands];
      EACH(band, kBands) {
        a[band] = load_matrices<false>(
            &stage.left.at(first_row + 16 * band + lane % 16, 2 * part + lane / 16));
      }
      EACH(j, kColumns / 16) {
        const auto b = load_matrices<false>(
            &stage.right.at(16 * j + lane % 8 + lane / 16 * 8, 2 * part + lane / 8 % 2));
        EACH(band, kBands) EACH(i, 2) {
          auto& [upper, lower] = totals[band][2 * j + i];
          multiply_fragments<A>(upper, lower, a[band], b.at[2 * i], b.at[2 * i + 1]);
        }
      }
    }
  } else {
    constexpr int kCount = 16 / sizeof(A);
#pragma unroll(kCount == 4 ? 2 : 1)
    for (u32 word = 0; word < kStepWords; ++word) {
      Pack<A, kCount> a[2 * kBands];
      EACH(row, 2 * kBands) {
        a[row] = bitcast<Pack<A, kCount>>(stage.left.at(first_row + 8 * row + lane / 4, word));
      }
      EACH(j, kColumns / 8) EACH(column, 2) {
        const auto b =
            bitcast<Pack<B, kCount>>(stage.right.at(8 * j + lane % 4 * 2 + column, word));
        EACH(i, kCount) EACH(row, 2 * kBands) {
          Total& total = totals[row / 2][j][row % 2][column];
          if constexpr (kSame<Total, f32>) {
            total = fmaf(widen(a[row].at[i]), widen(b.at[i]), total);
          } else {
            total += a[row].at[i] * b.at[i];
          }
        }
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(kLoaders)
    mma_product(const u8* left_data, const u8* right_data, const u8* extra, Word<16>* partials,
                const __grid_constant__ ProductSizes sizes, EPILOGUE_PARAMETERS) {
  extern __shared__ Shared shared[];
  const Epilogue epilogue{EPILOGUE_ARGUMENTS};
  const Task task(sizes, blockIdx.x);
  const u32 warp = threadIdx.x / 32, first_row = warp * 16 * kBands;
  const Finisher<16> finisher{epilogue, sizes, task, i32(task.row + first_row)};
  const LeftLoader left({left_data, extra}, sizes, task);
  await_predecessor();
  RightLoader right({right_data, extra}, sizes, task);

  Totals totals = {};
  const int steps = task.end_step - task.first_step;
#pragma unroll 1
  for (int step = 1 - kStages; step < steps; ++step) {
    if (step >= 0) await_fetches<kStages - 2>();
    if (const int ahead = step + kStages - 1; ahead < steps) {
      Stage& stage = shared->stages[u32(ahead) % kStages];
      left.load(stage.left, sizes, task.first_step + ahead, 0);
      right.load(stage.right, sizes, task.first_step + ahead, 0);
    }
    end_fetches();
    if (step >= 0 && finisher.row < sizes.rows)
      multiply_step(totals, shared->stages[u32(step) % kStages], first_row);
  }
  __syncthreads();
  finisher.finish(totals, shared->staging[warp], partials, task.tile * (kLoaders / 32) + warp);
}
