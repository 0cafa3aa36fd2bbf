#include "serving/cache.h"

#include <algorithm>

#include "core/storage.h"
#include "core/util.h"

namespace onnxfuse::serving {

Cache Cache::of(std::span<const Part> parts) {
  Cache joined = *parts[0].cache;
  joined.lengths = map_to_vector(parts, std::mem_fn(&Part::length));
  const int64_t longest = std::ranges::max(joined.lengths);
  const bool at_end = joined.alignment == Alignment::End;

  const backend::RunRequest request;
  const std::unique_ptr<backend::Run> run = joined.states.session().backend().begin_run(request);

  for (int index = 0; index < length(joined.states.layouts()); ++index) {
    const runtime::StateLayout& layout = joined.states.layouts()[index];
    const int axis = layout.growing_axis;
    const int rows = layout.batch_axis.value_or(0);
    const Tensor like = *joined.states.view(index);
    Shape shape = like.shape();
    shape[rows] = length(parts);
    if (layout.grows()) shape[axis] = joined.states.room_for(longest);
    const Tensor memory = run->zeros(like.dtype(), shape);

    for (int64_t target = 0; const auto& [cache, row, count] : parts) {
      Tensor from = Storage::slice(*cache->states.view(index), rows, row, 1);
      Tensor to = Storage::slice(memory, rows, target++, 1);
      if (layout.grows()) {
        from = Storage::slice(from, axis, at_end ? from.shape()[axis] - cache->lengths[row] : 0,
                              count);
        to = Storage::slice(to, axis, at_end ? longest - count : 0, count);
      }
      run->copy_view(from, to);
    }
    joined.states.adopt(index, memory, longest);
  }
  return joined;
}

void Cache::truncate(int64_t length) {
  if (length < lengths[0]) states.truncate(length);
  lengths[0] = length;
}

void Cache::take_back_step() {
  if (alignment == Alignment::End) states.truncate(states.length() - 1);
  for (int64_t& length : lengths) --length;
}

}  // namespace onnxfuse::serving
