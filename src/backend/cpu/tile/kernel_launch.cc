#include <bit>

#include "backend/cpu/tile/kernel_launch.h"
#include "backend/cpu/tile/split_reduction.h"
#include "backend/cpu/tile/tile_runner.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

// A lone loop holds nothing in the cache, so its tiles may be larger, and fewer have to be started.
TileProgram program_for(const Kernel& kernel, const Binder& binder) {
  constexpr int64_t kManyTiles = 128;
  const Space space(kernel, binder.sizes());
  TileProgram program(kernel, Tiling::choose(kernel, space), binder);
  if (!program.is_one_loop || program.tiling.tiles(false) < kManyTiles) return program;
  TileProgram larger(kernel, Tiling::choose(kernel, space, false), binder);
  return std::move(larger.is_one_loop ? larger : program);
}

class KernelLaunch : public Launch {
 public:
  /// Leaves the first `reserved_bytes` of the scratch memory to the kernel's accesses.
  KernelLaunch(const Kernel& kernel, const Binder& binder, ThreadPool& pool,
               int64_t reserved_bytes = 0)
      : program_(program_for(kernel, binder)),
        pool_(pool),
        reserved_bytes_(reserved_bytes),
        kept_tiles_(program_.tiling.tiles(false)),
        reduced_tiles_(program_.tiling.tiles(true)),
        tile_cycles_(program_.element_cycles *
                     static_cast<double>(program_.tiling.rows * program_.tiling.columns)) {
    // With too few kept tiles to go round, the threads share the reduced ones.
    const int64_t wanted = pool.useful_parts(kept_tiles_ * reduced_tiles_, tile_cycles_);
    if (reduced_tiles_ > 1 && kept_tiles_ < wanted && kept_tiles_ % pool.threads() != 0 &&
        program_.tiling.stages.empty()) {
      part_tiles_ = static_cast<int64_t>(
          std::bit_floor<uint64_t>(ceil_div(reduced_tiles_, ceil_div(wanted, kept_tiles_))));
      parts_ = ceil_div(reduced_tiles_, part_tiles_);
    }
  }

  void run(const Frame& frame) const override {
    if (parts_ > 1) return run_in_parts(frame);
    const int64_t block = program_.tiling.block_tiles();
    const double cycles =
        tile_cycles_ * static_cast<double>(block * std::max<int64_t>(reduced_tiles_, 1));
    pool_.run_ranges(kept_tiles_ / block, cycles, [&](int64_t begin, int64_t end) {
      TileRunner(program_, frame).run_tiles(begin * block, end * block);
    });
  }

  int64_t scratch_bytes() const override {
    return reserved_bytes_ +
           (parts_ > 1 ? kept_tiles_ * (parts_ + 1) * TileRunner::totals_bytes(program_) : 0);
  }

  std::string schedule() const override {
    const Tiling& tiling = program_.tiling;
    const auto side = [](int64_t size, const Space::Axis& axis) {
      return fmt::format("{}{}", size, axis.is_reduced ? " reduced" : "");
    };
    std::string text =
        fmt::format("{} tiles of {} x {}", kept_tiles_ * reduced_tiles_,
                    side(tiling.rows, tiling.row()), side(tiling.columns, tiling.column()));
    if (!tiling.stages.empty()) text += ", staged";
    if (program_.sweeps.size() > 1) text += fmt::format(", {} passes", program_.sweeps.size());
    if (parts_ > 1) text += fmt::format(", split in {}", parts_);
    return text + program_.loops_text();
  }

 private:
  void run_in_parts(const Frame& frame) const {
    const int64_t bytes = TileRunner::totals_bytes(program_);
    const auto finished = [&](int64_t tile) {
      return frame.scratch.pointer + reserved_bytes_ + tile * (parts_ + 1) * bytes;
    };
    for (int pass = 0; pass < length(program_.sweeps); ++pass) {
      pool_.run(kept_tiles_ * parts_, [&](int64_t task) {
        const int64_t tile = task / parts_;
        const int64_t part = task % parts_;
        TileRunner(program_, frame)
            .run_part(tile, pass, part * part_tiles_,
                      std::min((part + 1) * part_tiles_, reduced_tiles_), finished(tile),
                      finished(tile) + (part + 1) * bytes);
      });
      TileRunner runner(program_, frame);
      for (int64_t tile = 0; tile < kept_tiles_; ++tile) {
        runner.combine_parts(tile, pass, finished(tile) + bytes, parts_, finished(tile));
        if (pass + 1 == length(program_.sweeps)) runner.finish_tile(tile, finished(tile));
      }
    }
  }

  TileProgram program_;
  ThreadPool& pool_;
  int64_t reserved_bytes_;
  int64_t kept_tiles_;
  int64_t reduced_tiles_;
  double tile_cycles_;
  int64_t part_tiles_ = 0;
  int64_t parts_ = 1;
};

class SplitLaunch : public Launch {
 public:
  SplitLaunch(const SplitReduction& split, const Binder& binder, ThreadPool& pool)
      : outer_(split.outer, binder, pool, split.scratch_bytes),
        inner_(split.inner, binder, pool, split.scratch_bytes) {}

  void run(const Frame& frame) const override {
    outer_.run(frame);
    inner_.run(frame);
  }

  int64_t scratch_bytes() const override {
    return std::max(outer_.scratch_bytes(), inner_.scratch_bytes());
  }

  std::string schedule() const override {
    return fmt::format("{}, then {}", outer_.schedule(), inner_.schedule());
  }

 private:
  KernelLaunch outer_;
  KernelLaunch inner_;
};

}  // namespace

LaunchPtr bind_kernel(const Kernel& kernel, const Binder& binder, ThreadPool& pool) {
  if (const auto split = SplitReduction::of(kernel, binder.sizes()))
    return std::make_shared<SplitLaunch>(*split, binder, pool);
  return std::make_shared<KernelLaunch>(kernel, binder, pool);
}

}  // namespace onnxfuse::backend::cpu
