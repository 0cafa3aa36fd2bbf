#include "backend/cpu/launches.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

struct Box {
  float top, left, bottom, right;

  float area() const { return (bottom - top) * (right - left); }
};

/// Side by side, so that a candidate is compared with a vector of them at once.
class KeptBoxes {
 public:
  int64_t size() const { return size_; }

  void add(const Box& box) {
    const int64_t lane = size_++ % kLanes;
    if (lane == 0) runs_.emplace_back().areas.fill(NAN);
    Run& run = runs_.back();
    run.tops[lane] = box.top;
    run.lefts[lane] = box.left;
    run.bottoms[lane] = box.bottom;
    run.rights[lane] = box.right;
    run.areas[lane] = box.area();
  }

  bool suppress(const Box box, float threshold) const {
    return std::ranges::any_of(runs_, [=, area = box.area()](const Run& run) {
      int overlaps = 0;
      for (int64_t i = 0; i < kLanes; ++i) {
        const float top = std::max(box.top, float{run.tops[i]});
        const float left = std::max(box.left, float{run.lefts[i]});
        const float height = std::min(box.bottom, float{run.bottoms[i]}) - top;
        const float width = std::min(box.right, float{run.rights[i]}) - left;
        // The product of the positive parts, spelt so that the loop has no branch.
        const float shared = (height + std::abs(height)) / 2 * ((width + std::abs(width)) / 2);
        overlaps += shared / (area + run.areas[i] - shared) > threshold ? 1 : 0;
      }
      return overlaps > 0;
    });
  }

 private:
  static constexpr int64_t kLanes = 32;

  // A vacant lane has an area of NaN, which suppresses nothing.
  struct Run {
    std::array<float, kLanes> tops, lefts, bottoms, rights, areas;
  };

  std::vector<Run> runs_;
  int64_t size_ = 0;
};

class SuppressLaunch : public Launch {
 public:
  SuppressLaunch(const Call& call, const Binder& binder, ThreadPool& pool)
      : boxes_(binder.array(call.inputs[0])),
        starts_(binder.array(call.inputs[1])),
        threshold_(binder.array(call.inputs[2]).place),
        limit_(binder.array(call.inputs[3]).place),
        result_(binder.array(call.outputs[0])),
        lists_(starts_.size() - 1),
        pool_(pool) {}

  void run(const Frame& frame) const override {
    const auto* boxes = frame[boxes_.place].as<Box>();
    const auto* starts = frame[starts_.place].as<int64_t>();
    const float threshold = *frame[threshold_].as<float>();
    const int64_t limit = *frame[limit_].as<int64_t>();
    auto* are_kept = frame[result_.place].as<bool>();
    const double cycles = 200.0 * static_cast<double>(result_.size()) / static_cast<double>(lists_);
    pool_.run_ranges(lists_, cycles, [&](int64_t begin, int64_t end) {
      for (int64_t list = begin; list < end; ++list) {
        KeptBoxes kept;
        for (int64_t i = starts[list]; i < starts[list + 1]; ++i) {
          are_kept[i] = kept.size() < limit && !kept.suppress(boxes[i], threshold);
          if (are_kept[i]) kept.add(boxes[i]);
        }
      }
    });
  }

  std::string schedule() const override {
    return fmt::format("{} boxes in {} lists", result_.size(), lists_);
  }

 private:
  Array boxes_;
  Array starts_;
  Place threshold_;
  Place limit_;
  Array result_;
  int64_t lists_;
  ThreadPool& pool_;
};

}  // namespace

LaunchPtr bind_suppress(const Call& call, const Binder& binder, ThreadPool& pool) {
  return std::make_shared<SuppressLaunch>(call, binder, pool);
}

}  // namespace onnxfuse::backend::cpu
