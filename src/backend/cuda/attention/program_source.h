#pragma once

#include "backend/cuda/codegen/parameter_list.h"

namespace onnxfuse::backend::cuda {

/// The programs of an attention as a struct `Programs`, with a function for each role. No size or
/// stride is part of the text.
class ProgramSource {
 public:
  /// For each program and instruction, whether it is an int64 that fits in 32 bits. Arithmetic on
  /// positions nearly always does, and is then twice as fast.
  using Narrowings = std::map<ir::Attention::Role, std::vector<bool>>;
  static Narrowings find_narrowings(const Call& call, const ir::Sizes& sizes);

  ProgramSource(const Call& call, Narrowings narrowings);

  const Narrowings& narrowings() const { return narrowings_; }

  const std::string& text() const { return text_; }

  /// What a kernel declares as `PROGRAM_PARAMETERS`.
  void add_arguments(Arguments& arguments, const Binder& binder) const;

 private:
  std::string offset_of(const Access& access, std::string_view type);
  std::string load(const Kernel& kernel, int index, bool may_pair);
  std::string expression(const Kernel& kernel, int index, ir::Attention::Role role,
                         const std::vector<bool>& is_condition);

  Narrowings narrowings_;
  ParameterList parameters_;
  std::vector<const Access*> paired_;  // Those that are read two keys at a time, if aligned.
  std::string text_;
};

}  // namespace onnxfuse::backend::cuda
