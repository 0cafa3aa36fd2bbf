#pragma once

#include "backend/cuda/driver/driver.h"
#include "backend/cuda/runtime/arguments.h"

namespace onnxfuse::backend::cuda {

/// A kernel's arguments with their addresses filled in.
class Parameters {
 public:
  explicit Parameters(const Arguments& arguments)
      : words_(arguments.words()),
        records_(arguments.records()),
        tiled_(arguments.tiled()),
        maps_(tiled_.size()) {}

  /// Gives whether that changed it.
  bool set(int position, uint64_t word) { return std::exchange(words_[position], word) != word; }

  /// As the driver takes them. They point into this object.
  std::vector<void*> pointers();

 private:
  std::vector<uint64_t> words_;
  std::vector<Arguments::Record> records_;
  std::vector<Arguments::Tiled> tiled_;
  std::vector<CUtensorMap> maps_;
};

}  // namespace onnxfuse::backend::cuda
