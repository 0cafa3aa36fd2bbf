#pragma once

#include "backend/cuda/codegen/expressions.h"

namespace onnxfuse::backend::cuda {

/// Writes the code that one thread runs on its patch: loads first, so that all are in flight at
/// once, then one loop nest of arithmetic, then stores.
class PatchWriter {
 public:
  /// The swept extent of the patch.
  struct Form {
    int unroll;
    int width;
    bool is_edge = false;  // A lone position that whole patches left over. Nothing is packed.
  };

  PatchWriter(const Kernel& kernel, const Variant& variant, SourceWriter& out);

  const compiler::ReductionPasses& passes() const { return passes_; }

  /// The values that do not sweep and that become known after `round` rounds of reductions.
  void write_kept_values(int round);

  /// The stores among those, for threads of which `condition` holds.
  void write_kept_stores(int round, const std::string& condition);

  /// The reductions and stores of a pass, on the patches at `r[u]` of which `has_r[u]` holds.
  void write_sweep(int pass, Form form);

  /// Forgets the sweeping loads so far, whose scope has ended.
  void end_scope();

  /// The declared type of a reduction's partials, which are named `total<instruction>`.
  std::string partial_type_of(int reduction) const;
  std::string identity_of(int reduction) const;

 private:
  /// The loops that an access needs around its packs, and the subscripts of the pack in them.
  struct Nest {
    std::string loops;
    std::string dimensions;
    std::string subscripts;
    std::string element;  // Within the pack.
    std::string pins;     // Declares the counters that have no loop.
    Packing packing;
  };

  Nest nest_of(int instruction) const;
  bool has_keys(int root) const;
  int element_bytes(int instruction) const;
  std::string count_of(const Packing& packing) const;
  std::string address_of(int instruction) const;
  std::string value_of(int instruction) const;
  std::string expression_of(int instruction) const;

  void write_values(const std::vector<int>& roots);
  void write_load(int load);
  void write_staged_load(int load, const Nest& nest);
  void write_accumulation(int reduction);
  void write_staged_store(int store, const std::string& condition);
  void write_store(int store, const std::string& condition);
  void write_roots(const std::vector<int>& roots, const std::string& condition);

  const Kernel& kernel_;
  const Variant& variant_;
  const Side& kept_;
  SourceWriter& out_;
  compiler::ReductionPasses passes_;
  Form form_{1, 1};
  std::vector<bool> is_loaded_;
};

}  // namespace onnxfuse::backend::cuda
