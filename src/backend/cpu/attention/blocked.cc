// Attention, a block of queries at a time: their scores never leave the cache.

#include "backend/attention.h"

#include <cmath>

#include "backend/cpu/attention/rows.h"
#include "backend/cpu/attention/score_rows.h"
#include "backend/cpu/gemm/rows.h"
#include "backend/cpu/simd/routines.h"
#include "backend/cpu/simd/scratch.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

// The scores of one block, which share the L2 cache with a head's keys and values.
constexpr int64_t kBlockScores = 24 << 10;
constexpr int64_t kMostBlockRows = 48;

class AttentionLaunch : public Launch {
 public:
  AttentionLaunch(const Call& call, const Binder& binder, ThreadPool& pool)
      : at_(call, binder),
        kernel_(portable_microkernels(at_.k.type)),
        keys_(kernel_.panels_for(
            {at_.k.type, {at_.depth}, {at_.k.strides[3]}, at_.keys, at_.k.strides[2]})),
        values_(kernel_.panels_for(
            {at_.v.type, {at_.keys}, {at_.v.strides[2]}, at_.width, at_.v.strides[3]})),
        score_stride_(round_up(at_.keys, 16) + 16),
        block_rows_(std::min(
            std::clamp(kBlockScores / score_stride_ / kernel_.tile_rows() * kernel_.tile_rows(),
                       2 * kernel_.tile_rows(), kMostBlockRows),
            at_.rows())),
        exponentiate_(find_exponentiate(at_.bias ? at_.bias->type : DType::Float32)),
        narrow_(find_conversion(DType::Float32, at_.result.type)),
        pool_(pool) {}

  void run(const Frame& frame) const override {
    const int64_t blocks = ceil_div(at_.rows(), block_rows_);
    const auto cycles =
        static_cast<double>((block_rows_ + 8) * at_.keys * (at_.depth + at_.width)) / 16;
    pool_.run_ranges(at_.batches * at_.key_heads * blocks, cycles, [&](int64_t begin, int64_t end) {
      const Buffers buffers = make_buffers();
      for (int64_t task = begin; task < end; ++task) {
        const auto [batch, head] = std::div(task / blocks, at_.key_heads);
        if (task == begin || task % blocks == 0) {
          pack(keys_, row_of(frame, at_.k, {batch, head, 0}), buffers.keys);
          pack(values_, row_of(frame, at_.v, {batch, head, 0}), buffers.values);
        }
        attend(frame, buffers, batch, head, task % blocks * block_rows_);
      }
    });
  }

  std::string schedule() const override {
    return fmt::format("{}, in blocks of {} queries", at_.describe(), block_rows_);
  }

 private:
  struct Buffers {
    std::byte* keys;
    std::byte* values;
    float* scores;
    float* mixed;
  };

  struct Query {
    int64_t batch;
    int64_t head;
    int64_t position;
  };

  int64_t mixed_stride() const { return round_up(at_.width, 16); }

  Buffers make_buffers() const {
    const int64_t key_bytes = round_up(keys_.bytes(), kVectorBytes) + kVectorBytes;
    const int64_t value_bytes = round_up(values_.bytes(), kVectorBytes) + kVectorBytes;
    std::byte* const memory = thread_scratch(
        ScratchUse::Products,
        key_bytes + value_bytes + block_rows_ * (score_stride_ + mixed_stride()) * 4);
    auto* const scores = reinterpret_cast<float*>(memory + key_bytes + value_bytes);
    return {memory, memory + key_bytes, scores, scores + block_rows_ * score_stride_};
  }

  static std::byte* row_of(const Frame& frame, const Array& array, Query query) {
    const int64_t offset = query.batch * array.strides[0] + query.head * array.strides[1] +
                           query.position * array.strides[2];
    return frame[array.place].pointer + offset * static_cast<int64_t>(size_of(array.type));
  }

  static void pack(const Panels& panels, const std::byte* matrix, std::byte* packed) {
    for (int64_t panel = 0; panel < panels.count(); ++panel) {
      panels.pack(matrix, 0, panel, packed + panels.offset(0, panel));
    }
  }

  void multiply(std::span<const std::byte* const> rows, const Panels& panels,
                const std::byte* packed, float* out, int64_t out_stride) const {
    for (int64_t panel = 0; panel < panels.count(); ++panel) {
      kernel_.multiply({rows.data(), std::ssize(rows), 1}, panels, panel,
                       packed + panels.offset(0, panel),
                       reinterpret_cast<std::byte*>(out + panels.first_column(panel)), out_stride);
    }
  }

  void attend(const Frame& frame, const Buffers& buffers, int64_t batch, int64_t key_head,
              int64_t first_row) const {
    const int64_t count = std::min(block_rows_, at_.rows() - first_row);
    std::array<Query, kMostBlockRows> queries;
    std::array<const std::byte*, kMostBlockRows> rows;
    std::array<float, kMostBlockRows> totals;
    for (int64_t i = 0; i < count; ++i) {
      const auto [member, position] = std::div(first_row + i, at_.queries);
      queries[i] = {batch, key_head * at_.group + member, position};
      rows[i] = row_of(frame, at_.q, queries[i]);
    }
    multiply(std::span(rows).first(count), keys_, buffers.keys, buffers.scores, score_stride_);
    for (int64_t i = 0; i < count; ++i) {
      float* const scores = buffers.scores + i * score_stride_;
      totals[i] = exponentiate_(
          {scores, at_.keys, static_cast<float>(at_.how.scale),
           at_.bias ? row_of(frame, *at_.bias, queries[i]) : nullptr,
           at_.keep ? reinterpret_cast<uint8_t*>(row_of(frame, *at_.keep, queries[i])) : nullptr});
      if (std::isnan(totals[i]) && at_.how.zeroes_undefined_rows) {
        std::fill_n(scores, at_.keys, 0);
        totals[i] = 1;
      }
      rows[i] = reinterpret_cast<std::byte*>(scores);
    }
    multiply(std::span(rows).first(count), values_, buffers.values, buffers.mixed, mixed_stride());
    for (int64_t i = 0; i < count; ++i) {
      float inverse = 1 / totals[i];
      const auto strip = [](float* data, bool is_splat = false) {
        return Strip{reinterpret_cast<std::byte*>(data), 0, is_splat};
      };
      const Strip mixed = strip(buffers.mixed + i * mixed_stride());
      const Strip out{row_of(frame, at_.result, queries[i])};
      if (at_.result.type == DType::Float32) {
        times_({1, at_.width, out, {mixed, strip(&inverse, true)}});
      } else {
        for (float& each : std::span(buffers.mixed + i * mixed_stride(), at_.width))
          each *= inverse;
        narrow_({1, at_.width, out, {mixed}});
      }
    }
  }

  BoundAttention at_;
  GemmKernel kernel_;
  Panels keys_;
  Panels values_;
  int64_t score_stride_;
  int64_t block_rows_;
  Exponentiate exponentiate_;
  Routine times_ = find_map(ir::Op::Mul, DType::Float32);
  Routine narrow_;
  ThreadPool& pool_;
};

}  // namespace

TableRow blocked_attention_row(ThreadPool& pool) {
  return {{.name = "blocked_attention",
           .kind = Implementation::Kind::Attention,
           .summary = "a block of queries at a time, whose scores stay in the cache",
           .lower = with_wide_rows,
           .reads_in_place = [](int, const Region& region) { return region.is_contiguous(-1); }},
          [&](const Call& call, const Binder& binder) {
            return std::make_shared<AttentionLaunch>(call, binder, pool);
          }};
}

}  // namespace onnxfuse::backend::cpu
