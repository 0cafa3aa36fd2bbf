#pragma once

#include <bit>

#include "backend/cuda/codegen/schedule.h"

namespace onnxfuse::backend::cuda {

/// Makes one schedule. Each family of schedules has a file of its own.
class Scheduler {
 public:
  Scheduler(const Kernel& kernel, const Space& space, const GpuTraits& gpu)
      : kernel_(kernel), space_(space), gpu_(gpu), passes_(kernel), traffic_(kernel, space) {}

  Scheduled run() &&;

 private:
  // Larger blocks share more of a reduction; smaller ones drain and refill a multiprocessor more
  // smoothly, and are used where nothing is gained by sharing.
  static constexpr int kThreads = 256;
  static constexpr int kFewThreads = 128;

  // What each thread has in flight, to cover the latency of memory. More would cost registers.
  static constexpr int kBytesInFlight = 64;

  // The elements that a thread keeps from one pass to the next. More would spill.
  static constexpr int kMostResident = 32;

  // This many threads on a multiprocessor leave each 64 registers.
  static constexpr int kOccupyingThreads = 1024;

  static int power_at_least(int64_t n) {
    return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(n, 1, 1 << 30)));
  }
  static int power_at_most(int64_t n) {
    return static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(n, 1, 1 << 30)));
  }

  void assign_axes(int crossing);
  void bound_registers();
  int64_t share_sweep();

  void shape_flat();
  void interleave_broadcasts();
  void shape_transposition(int crossing);
  int transposing_threads() const;
  bool has_good_patches(int crossing) const;
  bool stage_transposition(int crossing);
  void lengthen_swept(int crossing);

  void shape_rows();
  bool hold_rows();
  int64_t set_row_unroll(int64_t patches, int loads);
  void set_row_lanes(int lanes, int64_t patches);

  void shape_columns();
  bool share_narrow_columns();

  bool shape_crossed();
  int find_crossing_store() const;
  Side take_stored_axes(int store, int64_t wanted);

  int64_t size(const Side& side) const;
  bool is_static(const Side& side) const;

  /// The size, rounded up coarsely if it is dynamic, so that few variants serve all of its values.
  int64_t planned(const Side& side) const;

  /// Whether every thread of the chip can have its fill of loads in flight.
  bool is_large() const;

  /// Whether it has so few streams and totals that 64 registers are enough.
  bool is_light() const;

  bool has_positions() const;

  std::vector<Stretch> walk(int access, const Side& side) const;

  /// How many neighbouring positions of a side an access can move as one aligned word.
  int packable(int access, const Side& side) const;

  int loads_in_flight(int width) const;

  /// The most kept positions of a thread whose partial results fit in shared memory.
  int widest_kept() const;

  /// Widens the patches of a contiguous stretch that fills no whole number of words. Their stores
  /// would be scattered, so this is for sides along which little is stored.
  void overlap(Side& side, int widest) const;

  /// For a short side that fills no word, with the other side next to it in memory. A thread takes
  /// all of it, as many times over as make whole words. False if the side is not such a one.
  bool shape_tiny(int access, Side& tiny, Side& other) const;

  /// Gives a thread several kept positions where its sweep alone would leave too little in flight.
  void repeat_kept(int loads);

  const Kernel& kernel_;
  const Space& space_;
  const GpuTraits& gpu_;
  compiler::ReductionPasses passes_;
  Traffic traffic_;

  Schedule schedule_;
  Side& kept_ = schedule_.kept;
  Side& swept_ = schedule_.swept;
};

}  // namespace onnxfuse::backend::cuda
