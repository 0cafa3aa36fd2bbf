#include "backend/cpu/launches.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

class FindLaunch : public Launch {
 public:
  FindLaunch(const Call& call, const Binder& binder, ThreadPool& pool)
      : flags_(binder.array(call.inputs[0])),
        starts_(binder.array(call.inputs[1])),
        result_(binder.array(call.outputs[0])),
        pool_(pool) {}

  void run(const Frame& frame) const override {
    pool_.run_ranges(starts_.size(), 2 * kBlock, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) find_in(block, frame);
    });
  }

  std::string schedule() const override {
    return fmt::format("{} among {} blocks", result_.size(), starts_.size());
  }

 private:
  static constexpr int64_t kBlock = ir::Find::kBlock;

  void find_in(int64_t block, const Frame& frame) const {
    const auto* starts = frame[starts_.place].as<int64_t>();
    const bool is_last = block + 1 == starts_.size();
    if (starts[block] >= result_.size() || (!is_last && starts[block + 1] == starts[block])) return;

    // Every position is written, and kept only if its flag holds, so that no branch is
    // mispredicted.
    const int64_t first = block * kBlock;
    const auto* flags = frame[flags_.place].as<uint8_t>() + first;
    std::array<uint16_t, kBlock> found;
    int64_t count = 0;
    for (int64_t i = 0, size = std::min(kBlock, flags_.size() - first); i < size; ++i) {
      found[count] = static_cast<uint16_t>(i);
      count += flags[i] != 0 ? 1 : 0;
    }

    const std::span room =
        std::span(frame[result_.place].as<int64_t>(), result_.size()).subspan(starts[block]);
    const auto rest =
        std::transform(found.begin(), found.begin() + std::min<int64_t>(count, std::ssize(room)),
                       room.begin(), [first](int64_t i) { return first + i; });
    if (is_last) std::fill(rest, room.end(), 0);
  }

  Array flags_;
  Array starts_;
  Array result_;
  ThreadPool& pool_;
};

}  // namespace

LaunchPtr bind_find(const Call& call, const Binder& binder, ThreadPool& pool) {
  return std::make_shared<FindLaunch>(call, binder, pool);
}

}  // namespace onnxfuse::backend::cpu
