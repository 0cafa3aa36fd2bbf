// Any bytes either run as a model, or are refused with a cause. An internal error is a finding.

#include <sys/mman.h>

#include <cstring>

#include "onnxfuse/onnxfuse.h"

namespace onnxfuse {
namespace {

constexpr size_t kMostMappedBytes = 4 << 20;

struct Interrupted {};

ValueFeeds make_feeds(const Session& session, int64_t dynamic_size) {
  ValueFeeds feeds;
  for (const ValueInfo& info : session.inputs()) {
    Shape shape;
    for (const Dimension& axis : info.shape.value_or(std::vector<Dimension>{}))
      shape.push_back(axis.size.value_or(dynamic_size));
    const Tensor tensor = Tensor::empty(info.dtype, shape);
    std::memset(tensor.data(), 0, tensor.bytes());
    feeds[info.name] = info.is_sequence ? Value(Sequence{tensor}) : Value(tensor);
  }
  return feeds;
}

void load_and_run(std::span<const std::byte> bytes) try {
  const Session session = Session::from_bytes(bytes, {.device = "cpu", .threads = 1});
  const RunOptions options{.poll = [] { throw Interrupted{}; }};  // A Loop need never end.
  for (const int64_t size : {3, 1, 0}) session.run_values(make_feeds(session, size), options);
} catch (const Interrupted&) {
  return;
} catch (const Error& error) {
  if (std::string_view(error.what()).ends_with("please report it")) throw;
}

}  // namespace
}  // namespace onnxfuse

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names.
extern "C" decltype(mmap) __real_mmap;

// Large tensors are valid but slow, so here there is no memory for them.
extern "C" void* __wrap_mmap(void* at, size_t bytes, int access, int flags, int file,
                             off_t offset) {
  const bool is_refused = (flags & MAP_ANONYMOUS) != 0 && bytes > onnxfuse::kMostMappedBytes;
  return is_refused ? MAP_FAILED : __real_mmap(at, bytes, access, flags, file, offset);
}
// NOLINTEND(bugprone-reserved-identifier)

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  onnxfuse::load_and_run({data, size});
  return 0;
}
