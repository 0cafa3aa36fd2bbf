#include <bit>

#include "backend/cuda/codegen/source_writer.h"
#include "backend/cuda/device_code.h"
#include "backend/cuda/launches.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

constexpr int kSortThreads = 512;
constexpr int64_t kTile = 4 * kSortThreads;

struct Runs {
  int64_t count;
  int64_t length;
};

}  // namespace

LaunchPtr bind_sort(const Call& call, const Binder& binder, const Setting& setting) {
  const Array source = binder.array(call.inputs[0]);
  const Array result = binder.array(call.outputs[0]);
  const int64_t rows = source.shape[0];
  const int64_t size = source.shape[1];
  const int64_t wanted = result.shape[1];
  if (size >= UINT32_MAX) fail<InputError>("the GPU sorts fewer than 2^32 elements, not {}", size);
  const auto key_bytes = static_cast<int64_t>(size_of(source.type));
  const FunctionPtr function = setting.functions.get(
      fmt::format("using T = {};\nusing Key = u{};\nconstexpr int kThreads = {}, kTile = {};\n{}",
                  device_type(source.type), 8 * key_bytes, kSortThreads, kTile, device_code::sort));

  const int64_t side = std::min<int64_t>(std::bit_ceil<uint64_t>(size), kTile);
  std::vector<Runs> levels{{ceil_div(size, side), std::min(side, wanted)}};
  int64_t half = 0;  // Of the scratch, between whose halves the runs go back and forth.
  while (levels.back().count > 1) {
    const auto [count, length] = levels.back();
    half = std::max(half, rows * count * length * 2 * key_bytes);
    levels.push_back({ceil_div(count, 2), std::min(2 * length, wanted)});
  }

  std::vector<KernelLaunch> calls;
  for (int level = 0; level < length(levels); ++level) {
    const Runs to = levels[level];
    const Runs from = level == 0 ? Runs{1, size} : levels[level - 1];
    Arguments arguments;
    level == 0 ? arguments.add(source.place) : arguments.add(Scratch{(level - 1) % 2 * half});
    arguments.add_all(rows, from.count, from.length, level == 0 ? side : 0,
                      std::get<ir::Sort>(call.primitive).descending);
    to.count == 1 ? arguments.add(result.place) : arguments.add(Scratch{level % 2 * half});
    arguments.add_all(to.count, to.length);
    const int64_t threads = rows * to.count * (level == 0 ? side : 2 * from.length);
    calls.push_back({function,
                     {ceil_div(threads, level == 0 ? kTile : kSortThreads), kSortThreads},
                     arguments});
  }
  return std::make_shared<KernelSequence>(std::move(calls), 2 * half, [=] {
    return fmt::format("the first {} of {} in {} rows, with {} merges", wanted, size, rows,
                       levels.size() - 1);
  });
}

}  // namespace onnxfuse::backend::cuda
