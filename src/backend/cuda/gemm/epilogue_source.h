#pragma once

#include "backend/cuda/codegen/parameter_list.h"
#include "backend/cuda/codegen/source_writer.h"
#include "backend/cuda/runtime/setting.h"
#include "compiler/plan/epilogue_layout.h"

namespace onnxfuse::backend::cuda {

/// A call's epilogue as a struct `Epilogue`, which takes a *run* of neighbouring columns at a time:
/// `fetch` starts its loads, and `finish` does the rest, but for the extremes that a whole warp
/// then `post`s. Few sizes are part of the text, so most
/// layers of a model share their kernels.
class EpilogueSource {
 public:
  /// The one that the step keeps for the present alignments. A run will divide `most_run`. If it
  /// `may_peel`, the kernel can start each row's runs where they are aligned, and finish the
  /// columns at either end one by one.
  static EpilogueSource& of(const Call& call, const Binder& binder, int64_t most_run,
                            bool may_peel = false);

  EpilogueSource(const Call& call, const Binder& binder, int64_t most_run, bool may_peel);

  /// The kernel whose source is `constants`, the epilogue and `code()`. The step remembers it.
  FunctionPtr function(const Setting& setting, const std::string& constants, int shared_bytes,
                       const std::function<std::string()>& code);

  /// What a kernel declares as `EPILOGUE_PARAMETERS`.
  void add_arguments(Arguments& arguments, const Binder& binder) const;

  int64_t run() const { return run_; }
  bool is_peeled() const { return peeled_ != kNone; }

  /// About the instructions that it takes for each result.
  int cost() const;

 private:
  bool is_fetched(int instruction) const;
  void peel(int64_t most_run, DType product);
  std::string word_bytes(int instruction, const Binder& binder) const;
  void describe_accesses();
  void write_position(SourceWriter& out) const;
  void write_misalignment(SourceWriter& out) const;
  void write_fetch(SourceWriter& out, const Binder& binder) const;
  void write_finish(SourceWriter& out, const Binder& binder);
  void write_post(SourceWriter& out) const;
  std::string expression(int instruction);

  const Kernel& kernel_;
  compiler::EpilogueLayout layout_;
  int64_t run_;
  int peeled_ = kNone;  // The store, if any, to whose words the runs are aligned.
  ParameterList parameters_;
  std::vector<std::string> extents_;  // For each axis but the first of the rows and of the columns.
  std::vector<std::string> starts_;   // For each instruction, where its access starts the run.
  std::vector<std::string> strides_;  // Likewise, how far it steps along the run.
  std::string text_;
  std::map<std::string, FunctionPtr> functions_;
};

}  // namespace onnxfuse::backend::cuda
