// Attention with a running softmax, for a block of queries and a few cells of keys at a time. Their
// scores never leave the cache.

#include <fmt/format.h>

#include <cmath>

#include "backend/cpu/attention/head.h"
#include "backend/cpu/attention/rows.h"
#include "backend/cpu/simd/routines.h"
#include "backend/cpu/simd/scratch.h"
#include "backend/cpu/tile/tile_runner.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

using Role = ir::Attention::Role;

constexpr int64_t kCell = ir::Attention::kCellSize;

// More cells at a time rescale less often, and fewer keep their scores nearer the L1 cache.
constexpr int64_t kMostCells = 4;

// The padding keeps the rows of scores out of each other's sets in the cache.
constexpr int64_t kScoreStride = kMostCells * kCell + 16;

/// The same queries, all in one row of cells, of some heads that share their keys. Its rows go head
/// by head.
struct QueryBlock {
  int64_t batch;
  int64_t first_head;
  int64_t heads;
  int64_t first_query;
  int64_t queries;
  int64_t start = 0;  // Of the batch, if they are packed.

  int64_t rows() const { return heads * queries; }
};

/// What the program of lengths gives for one batch.
struct BatchExtent {
  int64_t batch = -1;
  int64_t length = 0;
  int64_t start = 0;
};

/// Rows that the next block will copy. With few keys that would be much of its time, so they are
/// fetched one by one while this block computes.
struct Upcoming {
  const std::byte* row = nullptr;
  int64_t bytes = 0;
  int64_t stride = 0;
  int64_t count = 0;

  void fetch_one() {
    if (count-- <= 0) return;
    for (int64_t offset = 0; offset < bytes; offset += kCacheLine)
      __builtin_prefetch(row + offset, 0, 2);
    row += stride;
  }
};

class AttentionLaunch : public Launch {
 public:
  AttentionLaunch(const Call& call, const Binder& binder, ThreadPool& pool)
      : at_(call, binder),
        layout_(at_),
        block_queries_(std::min(at_.queries, kCell)),
        block_heads_(std::min(kCell / block_queries_, at_.group)),
        cells_(ceil_div(at_.keys, kCell)),
        widen_(find_conversion(at_.q.type, DType::Float32)),
        narrow_(find_conversion(DType::Float32, at_.result.type)),
        pool_(pool) {
    for (const auto& [role, kernel] : call.programs) {
      const Space space(kernel, binder.sizes());
      const bool is_of_scores = role == Role::Scores || role == Role::MaskedScores;
      const int64_t rows = is_of_scores || role == Role::Sinks ? block_queries_ : 1;
      const int64_t all = space.axes[3].extent;
      const int64_t columns = is_of_scores ? std::min(all, kMostCells * kCell) : all;
      programs_.try_emplace(role, kernel, Tiling::for_blocks(space, rows, columns), binder,
                            is_of_scores ? kScoreStride : 1);
    }
  }

  void run(const Frame& frame) const override {
    const int64_t blocks = count_blocks();
    const auto cycles =
        static_cast<double>((block_rows() + 8) * at_.keys * (at_.depth + at_.width)) / 16;
    pool_.run_ranges(at_.batches * at_.key_heads * blocks, cycles, [&](int64_t begin, int64_t end) {
      Buffers buffers = make_buffers();
      BatchExtent extent;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t batch = task / (blocks * at_.key_heads);
        if (batch != extent.batch) extent = extent_of(frame, batch);
        const QueryBlock block = block_at(task, extent);
        const int64_t next_head = (task / blocks + 1) * blocks;
        if (block.queries <= 0) {
          task = next_head - 1;
          continue;
        }
        // Where the next packed batch starts is not yet known.
        const int64_t horizon =
            at_.is_packed() ? std::min(end, (batch + 1) * blocks * at_.key_heads) : end;
        if (task == begin || task % blocks == 0) {
          const int64_t key_head = block.first_head / at_.group;
          buffers.head.open(row_of(frame, at_.k, batch, key_head, block.start),
                            row_of(frame, at_.v, batch, key_head, block.start));
          if (next_head < horizon) look_ahead_to_keys(frame, buffers, next_head, extent);
        }
        const int64_t next = block_at(task + 1, extent).queries > 0 ? task + 1 : next_head;
        if (next < horizon) look_ahead_to_queries(frame, buffers, block_at(next, extent));
        attend(frame, buffers, extent.length, block);
      }
    });
  }

  std::string schedule() const override {
    return fmt::format("{}, in blocks of {} queries{}", at_.describe(), block_rows(),
                       layout_.reads_in_place ? ", keys read in place" : "");
  }

 private:
  struct Buffers {
    Head head;
    float* queries;
    FloatRows scores;
    FloatRows mixed;
    std::span<int32_t> marks;
    int32_t* own_marks;
    std::array<Upcoming, 4> upcoming;
  };

  int64_t block_rows() const { return block_heads_ * block_queries_; }

  // For each head of keys.
  int64_t count_blocks() const {
    return ceil_div(at_.queries, block_queries_) * ceil_div(at_.group, block_heads_);
  }

  // It has no queries if it lies beyond the end of a packed batch.
  QueryBlock block_at(int64_t task, const BatchExtent& extent) const {
    const auto [matrix, within] = std::div(task, count_blocks());
    const auto [row, column] = std::div(within, ceil_div(at_.group, block_heads_));
    const int64_t member = column * block_heads_;
    const int64_t query = row * block_queries_;
    return {matrix / at_.key_heads,
            matrix % at_.key_heads * at_.group + member,
            std::min(block_heads_, at_.group - member),
            query,
            std::min(block_queries_, (at_.is_packed() ? extent.length : at_.queries) - query),
            extent.start};
  }

  static Upcoming upcoming(const std::byte* row, const Array& array, int64_t count) {
    const auto element = static_cast<int64_t>(size_of(array.type));
    return {row, array.shape[3] * element, array.strides[2] * element, count};
  }

  void look_ahead_to_queries(const Frame& frame, Buffers& buffers, const QueryBlock& next) const {
    for (int i = 0; const Array* array : {&at_.q, &at_.result})
      buffers.upcoming[i++] = upcoming(first_row_of(frame, *array, next, 0), *array, next.queries);
  }

  void look_ahead_to_keys(const Frame& frame, Buffers& buffers, int64_t task,
                          const BatchExtent& extent) const {
    const int64_t keys = at_.is_packed() ? extent.length : at_.keys;
    if (keys > 2 * kMostCells * kCell) return;
    const QueryBlock next = block_at(task, extent);
    for (int i = 2; const Array* array : {&at_.k, &at_.v}) {
      buffers.upcoming[i++] = upcoming(
          row_of(frame, *array, next.batch, next.first_head / at_.group, next.start), *array, keys);
    }
  }

  Buffers make_buffers() const {
    constexpr int64_t kLine = kVectorBytes / sizeof(float);
    const int64_t mixed_stride = round_up(at_.width, kLine);
    const int64_t queries = round_up(block_rows() * at_.depth, kLine) + kLine;
    const int64_t words = queries + block_rows() * (kScoreStride + mixed_stride) + 2 * cells_;
    std::byte* const memory = thread_scratch(ScratchUse::Products, layout_.bytes() + 4 * words);
    auto* const floats = reinterpret_cast<float*>(memory + layout_.bytes());
    const FloatRows scores{floats + queries, kScoreStride};
    const FloatRows mixed{scores[block_rows()], mixed_stride};
    auto* const marks = reinterpret_cast<int32_t*>(mixed[block_rows()]);
    return {Head(layout_, memory), floats, scores, mixed, std::span(marks, cells_), marks + cells_};
  }

  static std::byte* row_of(const Frame& frame, const Array& array, int64_t batch, int64_t head,
                           int64_t position) {
    const int64_t offset =
        batch * array.strides[0] + head * array.strides[1] + position * array.strides[2];
    return frame[array.place].pointer + offset * static_cast<int64_t>(size_of(array.type));
  }

  // Of the queries or the result, for one of the block's heads.
  static std::byte* first_row_of(const Frame& frame, const Array& array, const QueryBlock& block,
                                 int64_t head) {
    return row_of(frame, array, block.batch, block.first_head + head,
                  block.start + block.first_query);
  }

  // For each head of the block in turn, with the accumulator `head_stride` further on.
  template <typename T>
  void run_program(Role role, const Frame& frame, const QueryBlock& block, KeyRange columns,
                   T* accumulator, int64_t head_stride = 0) const {
    const auto program = programs_.find(role);
    if (program == programs_.end()) return;
    TileRunner runner(program->second, frame);
    for (int64_t head = 0; head < block.heads; ++head) {
      runner.seek_matrix({block.batch, block.first_head + head});
      runner.run_block(reinterpret_cast<std::byte*>(accumulator + head * head_stride),
                       block.first_query, block.queries, columns.first, columns.count);
    }
  }

  BatchExtent extent_of(const Frame& frame, int64_t batch) const {
    std::array<int32_t, 2> given{static_cast<int32_t>(at_.keys), 0};
    run_program(Role::Lengths, frame, {batch, 0, 1, 0, 1}, {0, at_.is_packed() ? 2 : 1},
                given.data());
    return {batch, given[0], given[1]};
  }

  void mark(const Frame& frame, const Buffers& buffers, const QueryBlock& block) const {
    const bool has_marks = at_.has(Role::Marks);
    std::ranges::fill(buffers.marks, has_marks ? 0 : ir::Attention::kVisible);
    for (int64_t head = 0; has_marks && head < block.heads; ++head) {
      run_program(Role::Marks, frame,
                  {block.batch, block.first_head + head, 1, block.first_query / kCell, 1},
                  {0, cells_}, buffers.own_marks);
      for (int64_t cell = 0; cell < cells_; ++cell) buffers.marks[cell] |= buffers.own_marks[cell];
    }
  }

  void load_queries(const Frame& frame, const Buffers& buffers, const QueryBlock& block) const {
    const int64_t row_bytes = at_.q.strides[2] * static_cast<int64_t>(size_of(at_.q.type));
    for (int64_t head = 0; head < block.heads; ++head) {
      widen_({block.queries,
              at_.depth,
              {reinterpret_cast<std::byte*>(buffers.queries + head * block.queries * at_.depth),
               at_.depth * 4},
              {Strip{first_row_of(frame, at_.q, block, head), row_bytes}}});
    }
    layout_.routines.scale(buffers.queries, block.rows() * at_.depth,
                           static_cast<float>(at_.how.scale));
  }

  // Neighbouring cells with the same mark go together.
  void turn_into_scores(const Frame& frame, const Buffers& buffers, const QueryBlock& block,
                        KeyRange range) const {
    const auto mark_at = [&](int64_t column) {
      return buffers.marks[(range.first + column) / kCell];
    };
    for (int64_t begin = 0, end = 0; begin < range.count; begin = end) {
      while (end < range.count && mark_at(end) == mark_at(begin))
        end = std::min(end + kCell, range.count);
      const bool is_masked = (mark_at(begin) & ir::Attention::kMasked) != 0;
      run_program(is_masked ? Role::MaskedScores : Role::Scores, frame, block,
                  {range.first + begin, end - begin}, buffers.scores.data + begin,
                  block.queries * kScoreStride);
    }
  }

  void attend(const Frame& frame, Buffers& buffers, int64_t length, const QueryBlock& block) const {
    mark(frame, buffers, block);
    load_queries(frame, buffers, block);
    std::fill(buffers.mixed[0], buffers.mixed[block.rows()], 0);
    std::array<RunningSoftmax, kCell> softmaxes;
    const auto is_visible = [&](int64_t key) {
      return key < length && (buffers.marks[key / kCell] & ir::Attention::kVisible) != 0;
    };
    for (int64_t first = 0, end = 0; first < length; first = std::max(end, first + kCell)) {
      for (end = first; end < first + kMostCells * kCell && is_visible(end);) end += kCell;
      if (end == first) continue;
      const KeyRange range{first, std::min(end, length) - first};
      buffers.head.score(buffers.queries, block.rows(), range, buffers.scores);
      turn_into_scores(frame, buffers, block, range);
      for (int64_t row = 0; row < block.rows(); ++row) {
        for (Upcoming& rows : buffers.upcoming) rows.fetch_one();
        layout_.routines.turn_into_weights(softmaxes[row], buffers.scores[row], range.count,
                                           buffers.mixed[row], at_.width);
      }
      buffers.head.mix(buffers.scores, block.rows(), range, buffers.mixed);
    }
    finish(frame, buffers, block, softmaxes);
  }

  void finish(const Frame& frame, const Buffers& buffers, const QueryBlock& block,
              std::span<const RunningSoftmax> softmaxes) const {
    using Zeroes = ir::Attention::Zeroes;
    const bool has_sinks = at_.has(Role::Sinks);
    std::array<float, kCell> sinks;
    run_program(Role::Sinks, frame, block, {0, 1}, sinks.data(), block.queries);
    for (int64_t row = 0; row < block.rows(); ++row) {
      auto [highest, total] = softmaxes[row];
      if (has_sinks) total += std::exp(sinks[row] - highest);
      const bool is_zero = (at_.how.zeroes != Zeroes::None && total == 0) ||
                           (at_.how.zeroes == Zeroes::UndefinedRows && std::isnan(total));
      if (is_zero) std::fill_n(buffers.mixed[row], at_.width, 0);
      if (!is_zero) layout_.routines.scale(buffers.mixed[row], at_.width, 1 / total);
    }
    const int64_t row_bytes =
        at_.result.strides[2] * static_cast<int64_t>(size_of(at_.result.type));
    for (int64_t head = 0; head < block.heads; ++head) {
      narrow_({block.queries,
               at_.width,
               {first_row_of(frame, at_.result, block, head), row_bytes},
               {Strip{reinterpret_cast<std::byte*>(buffers.mixed[head * block.queries]),
                      buffers.mixed.stride * 4}}});
    }
  }

  BoundAttention at_;
  Head::Layout layout_;
  int64_t block_queries_;
  int64_t block_heads_;
  int64_t cells_;
  std::map<Role, TileProgram> programs_;
  Routine widen_;
  Routine narrow_;
  ThreadPool& pool_;
};

}  // namespace

TableRow blocked_attention_row(ThreadPool& pool) {
  return {{.name = "blocked_attention",
           .kind = Implementation::Kind::Attention,
           .summary = "a block of queries at a time, whose scores stay in the cache",
           .reads_in_place = [](int, const Region& region) { return region.is_contiguous(-1); }},
          [&](const Call& call, const Binder& binder) {
            return std::make_shared<AttentionLaunch>(call, binder, pool);
          }};
}

}  // namespace onnxfuse::backend::cpu
