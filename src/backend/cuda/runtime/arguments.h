#pragma once

#include <bit>
#include <cstring>

#include "backend/cuda/runtime/prelude/abi.cuh"
#include "backend/launch.h"

namespace onnxfuse::backend::cuda {

/// A byte within a step's scratch memory.
struct Scratch {
  int64_t offset = 0;
};

inline Divisor divisor_of(int64_t size) {
  const auto value = static_cast<uint32_t>(std::max<int64_t>(size, 1));
  const uint64_t excess = std::bit_ceil<uint64_t>(value) - value;
  return {value, static_cast<uint32_t>((excess << 32) / value + 1)};
}

/// Along each spatial axis, where the first window of a convolution starts, counted from the
/// image's first pixel; and where the last does, counted from its last.
struct WindowLayout {
  Shape first;
  Shape last;
  Shape strides;
};

/// Matrices as bulk copies read them: 128 bytes of each of `tile_rows` rows at a time. The address
/// and each stride but the last are positive multiples of 16 bytes.
struct TiledLayout {
  static constexpr int kRank = 4;

  Shape shape;
  Shape strides;
  int64_t tile_rows;
  int element_bytes = 2;  // Elements of four are rounded to TF32.

  /// If present, the array is images, and a row is one tap of a window.
  std::optional<WindowLayout> windows;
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

  struct Record {
    int position;
    std::vector<std::byte> bytes;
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

  /// A struct of any size.
  template <typename T>
    requires std::is_trivially_copyable_v<T>
  void add_record(const T& record) {
    const auto bytes = std::as_bytes(std::span(&record, 1));
    records_.push_back({add(uint64_t{0}), {bytes.begin(), bytes.end()}});
  }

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
  const std::vector<Record>& records() const { return records_; }

 private:
  int add_pointer(Pointer::Base base, Place place) {
    return pointers_.emplace_back(Pointer{add(uint64_t{0}), base, place}).position;
  }

  std::vector<uint64_t> words_;
  std::vector<Pointer> pointers_;
  std::vector<Tiled> tiled_;
  std::vector<Record> records_;
};

}  // namespace onnxfuse::backend::cuda
