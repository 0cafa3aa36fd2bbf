#pragma once

#include <cstring>

#include "backend/launch.h"

namespace onnxfuse::backend::cuda {

/// A byte within a step's scratch memory.
struct Scratch {
  int64_t offset = 0;
};

/// The arguments of a kernel, in order. Addresses are filled in when it is launched.
class Arguments {
 public:
  struct Pointer {
    enum class Base : uint8_t { Buffer, Scratch, Control };

    int position;
    Base base;
    Place place;
  };

  /// Each of these gives the argument's position.
  template <typename T>
    requires std::is_trivially_copyable_v<T> && (sizeof(T) <= 8)
  int add(T value) {
    std::memcpy(&words_.emplace_back(), &value, sizeof value);
    return static_cast<int>(words_.size()) - 1;
  }

  int add(Place place) { return add_pointer(Pointer::Base::Buffer, place); }
  int add(Scratch scratch) { return add_pointer(Pointer::Base::Scratch, {0, scratch.offset}); }
  int add_control() { return add_pointer(Pointer::Base::Control, {}); }

  void add_all(auto... values) { (add(values), ...); }

  static Arguments of(auto... values) {
    Arguments arguments;
    arguments.add_all(values...);
    return arguments;
  }

  void set(int position, uint64_t word) { words_[position] = word; }

  const std::vector<uint64_t>& words() const { return words_; }
  const std::vector<Pointer>& pointers() const { return pointers_; }

 private:
  int add_pointer(Pointer::Base base, Place place) {
    return pointers_.emplace_back(Pointer{add(uint64_t{0}), base, place}).position;
  }

  std::vector<uint64_t> words_;
  std::vector<Pointer> pointers_;
};

}  // namespace onnxfuse::backend::cuda
