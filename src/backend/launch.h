// A step at concrete sizes.
#pragma once

#include <any>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "compiler/plan/plan.h"

namespace onnxfuse::backend {

using compiler::Access;
using compiler::Call;
using compiler::Instruction;
using compiler::Kernel;
using compiler::kNone;
using compiler::Region;

/// A pointer that remembers whether it leads into a tensor that may move from run to run.
struct Address {
  static constexpr int kFixed = -1;

  std::byte* pointer = nullptr;
  int external = kFixed;  // Among the inputs and then the outputs of the outermost plan.

  Address operator+(int64_t bytes) const { return {pointer + bytes, external}; }

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(pointer);
  }
};

/// A byte within one of a plan's buffers.
struct Place {
  int buffer = 0;
  int64_t offset = 0;
};

/// Lets the caller abandon a run, by throwing. It is told how many more steps are done, and is
/// cheap.
using Poll = std::function<void(int steps)>;

/// Where a back end's launches send their work.
class Queue {
 public:
  explicit Queue(const Poll& poll) : poll_(poll) {}
  virtual ~Queue() = default;

  /// Called after each step of the outermost plan, and after each step within a loop.
  virtual void end_step() { poll_(1); }
  void end_inner_step() const { poll_(0); }

 private:
  const Poll& poll_;
};

struct Frame {
  std::span<const Address> buffers;
  Address scratch;
  Queue& queue;

  Address operator[](Place place) const { return buffers[place.buffer] + place.offset; }
};

class Launch {
 public:
  virtual ~Launch() = default;

  virtual void run(const Frame& frame) const = 0;
  virtual int64_t scratch_bytes() const { return 0; }

  /// Of steps, each time that it runs.
  virtual int64_t launch_count() const { return 1; }

  /// For `explain`.
  virtual std::string schedule() const = 0;
  virtual std::vector<std::string> sources() const { return {}; }
};

using LaunchPtr = std::shared_ptr<Launch>;

/// A region at concrete sizes. Strides count elements.
struct Array {
  Place place;
  DType type;
  Shape shape;
  Shape strides;

  int64_t size() const;
};

/// What a back end is told while it binds one step.
class Binder {
 public:
  Binder(const compiler::Plan& plan, const ir::Sizes& sizes, std::span<const int> alignments,
         std::vector<int>& used_buffers, std::any& memo)
      : plan_(plan),
        sizes_(sizes),
        alignments_(alignments),
        used_buffers_(used_buffers),
        memo_(memo) {}

  const ir::Sizes& sizes() const { return sizes_; }

  /// These make sure that the buffer will be there: a weight is loaded only if some launch asks.
  Place place(const Access& access) const {
    return place(access.buffer, access.type, access.offset);
  }
  Array array(const Region& region) const;

  /// Null unless the buffer is a weight.
  const WeightPtr& weight(int buffer) const { return plan_.buffers[buffer].weight; }

  /// A power of two, up to `kAlignment`, that divides the address.
  int alignment(Place place) const;
  static constexpr int kAlignment = 16;

  /// Something that the step keeps from one binding to the next.
  template <typename T>
  T& memo() const {
    return memo_.has_value() ? std::any_cast<T&>(memo_) : memo_.emplace<T>();
  }

 private:
  Place place(int buffer, DType type, ir::Dim offset) const;

  const compiler::Plan& plan_;
  const ir::Sizes& sizes_;
  std::span<const int> alignments_;  // Of the inputs and then the outputs.
  std::vector<int>& used_buffers_;
  std::any& memo_;
};

/// The largest power of two, up to `Binder::kAlignment`, that divides `bytes`.
constexpr int alignment_of(uint64_t bytes) {
  bytes |= Binder::kAlignment;
  return static_cast<int>(bytes & -bytes);
}

}  // namespace onnxfuse::backend
