#include <bit>
#include <numeric>
#include <optional>

#include "backend/cpu/launches.h"
#include "backend/cpu/simd/scalar_math.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

// An element's key above its position. No two are equal, so any sort of them is stable.
using Entry = __uint128_t;

// An unsigned number with the order of `x`. The zeros are equal, and NaN is greatest.
template <typename T>
uint64_t key_of(T x) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    // The digits that a narrower type lacks stay zero, even for negative numbers.
    const auto size = std::bit_cast<uint64_t>(std::abs(double{x}));
    return std::isnan(x) ? UINT64_MAX : x < 0 ? kSign - size : kSign + size;
  } else {
    return std::is_signed_v<T> ? static_cast<int64_t>(x) ^ kSign : x;
  }
}

constexpr int kRun = 32;

// Whether no element of a run comes before `bar`, in a loop that vectorises. A NaN gives false.
template <typename T>
bool run_fails(const T* run, T bar, bool descending) {
  int failures = 0;
  if (descending) {
    for (int i = 0; i < kRun; ++i) failures += run[i] <= bar;
  } else {
    for (int i = 0; i < kRun; ++i) failures += run[i] >= bar;
  }
  return failures == kRun;
}

// Candidates gather until there are twice as many as wanted. The worse half then goes, and the
// worst that stays is a bar which most later elements fail.
template <typename T>
void select_first(const std::byte* row, int64_t size, bool descending, std::span<int64_t> first,
                  std::span<Entry> room) {
  const auto* elements = reinterpret_cast<const T*>(row);
  const uint64_t flip = descending ? UINT64_MAX : 0;
  const auto last_wanted = room.begin() + std::ssize(first) - 1;
  auto end = room.begin();
  std::optional<T> bar;
  for (int64_t start = 0; start < size; start += kRun) {
    if (bar && start + kRun <= size && run_fails(elements + start, *bar, descending)) continue;
    for (int64_t i = start; i < std::min(start + kRun, size); ++i) {
      const uint64_t key = key_of(elements[i]) ^ flip;
      if (bar && key >= *last_wanted >> 64) continue;
      *end++ = Entry{key} << 64 | i;
      if (end != room.end()) continue;
      std::nth_element(room.begin(), last_wanted, end);
      bar = elements[static_cast<int64_t>(*last_wanted)];
      end = last_wanted + 1;
    }
  }
  std::sort(room.begin(), end);
  std::copy_n(room.begin(), first.size(), first.begin());
}

// For much of a long row. Each pass orders the entries by one digit and keeps the order of the
// rest.
template <typename T>
void sort_by_digits(const std::byte* row, int64_t size, bool descending, std::span<int64_t> first,
                    std::span<Entry> room) {
  constexpr int kDigitBits = 11;
  constexpr uint64_t kLastDigit = (1 << kDigitBits) - 1;
  std::span from = room.first(size);
  std::span to = room.last(size);
  uint64_t varying = 0;
  for (int64_t i = 0; i < size; ++i) {
    const uint64_t key = key_of(reinterpret_cast<const T*>(row)[i]) ^ (descending ? UINT64_MAX : 0);
    from[i] = Entry{key} << 64 | i;
    varying |= key ^ static_cast<uint64_t>(from[0] >> 64);
  }
  while (varying != 0) {
    const int shift = std::countr_zero(varying);
    varying &= ~(kLastDigit << shift);
    const auto digit = [&](Entry x) {
      return static_cast<uint64_t>(x >> 64) >> shift & kLastDigit;
    };
    std::array<int64_t, kLastDigit + 1> places{};
    for (const Entry entry : from) ++places[digit(entry)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), int64_t{0});
    for (const Entry entry : from) to[places[digit(entry)]++] = entry;
    std::swap(from, to);
  }
  std::copy_n(from.begin(), first.size(), first.begin());
}

class SortLaunch : public Launch {
 public:
  SortLaunch(const Call& call, const Binder& binder, ThreadPool& pool)
      : source_(binder.array(call.inputs[0])),
        result_(binder.array(call.outputs[0])),
        descending_(std::get<ir::Sort>(call.primitive).descending),
        by_digits_(result_.shape[1] >= std::max<int64_t>(source_.shape[1] / 8, 1024)),
        select_(with_compute_type(
            source_.type,
            [&]<typename T>(T) { return by_digits_ ? &sort_by_digits<T> : &select_first<T>; })),
        pool_(pool) {}

  void run(const Frame& frame) const override {
    const int64_t size = source_.shape[1];
    const int64_t wanted = result_.shape[1];
    const auto cycles = static_cast<double>(3 * size + 100 * wanted);
    pool_.run_ranges(source_.shape[0], cycles, [&](int64_t begin, int64_t end) {
      std::vector<Entry> room(by_digits_ ? 2 * size : std::min(2 * wanted, size));
      for (int64_t row = begin; row < end; ++row) {
        select_(frame[source_.place].pointer + row * size * size_of(source_.type), size,
                descending_, std::span(frame[result_.place].as<int64_t>() + row * wanted, wanted),
                room);
      }
    });
  }

  std::string schedule() const override {
    return fmt::format("the first {} of {} in {} rows{}", result_.shape[1], source_.shape[1],
                       source_.shape[0], by_digits_ ? ", by digits" : "");
  }

 private:
  Array source_;
  Array result_;
  bool descending_;
  bool by_digits_;
  decltype(&select_first<float>) select_;
  ThreadPool& pool_;
};

}  // namespace

LaunchPtr bind_sort(const Call& call, const Binder& binder, ThreadPool& pool) {
  return std::make_shared<SortLaunch>(call, binder, pool);
}

}  // namespace onnxfuse::backend::cpu
