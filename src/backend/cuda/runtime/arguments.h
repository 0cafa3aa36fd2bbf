#pragma once

#include <cstring>

#include "backend/launch.h"

namespace onnxfuse::backend::cuda {

/// A byte within a step's scratch memory.
struct Scratch {
  int64_t offset = 0;
};

/// Matrices of halves, as bulk copies read them: a strip of `tile_rows` rows at a time. The address
/// and each stride but the last are positive multiples of 16 bytes.
struct TiledLayout {
  static constexpr int kRank = 4;

  Shape shape;
  Shape strides;
  int64_t tile_rows;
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

  /// A pointer that the kernel is given as a `TensorMap`.
  struct Tiled {
    int position;
    TiledLayout layout;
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

  void add_tiled(auto where, TiledLayout layout) {
    tiled_.push_back({add(where), std::move(layout)});
  }

  void add_all(auto... values) { (add(values), ...); }

  static Arguments of(auto... values) {
    Arguments arguments;
    arguments.add_all(values...);
    return arguments;
  }

  void set(int position, uint64_t word) { words_[position] = word; }

  const std::vector<uint64_t>& words() const { return words_; }
  const std::vector<Pointer>& pointers() const { return pointers_; }

  const std::vector<Tiled>& tiled() const { return tiled_; }

 private:
  int add_pointer(Pointer::Base base, Place place) {
    return pointers_.emplace_back(Pointer{add(uint64_t{0}), base, place}).position;
  }

  std::vector<uint64_t> words_;
  std::vector<Pointer> pointers_;
  std::vector<Tiled> tiled_;
};

}  // namespace onnxfuse::backend::cuda
