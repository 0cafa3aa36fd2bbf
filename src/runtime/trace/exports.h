#pragma once

#include "runtime/trace/trace.h"

namespace onnxfuse::runtime {

/// Collects what a stage leaves behind, and with it the outputs of the stage's program.
class Exporter {
 public:
  Exporter(Trace& trace, Importer& importer);

  /// Before any `add`: the result of this key is the start of `scatter`, which overwrites an
  /// operand.
  void add_overwrite(int64_t key, ir::Value scatter, int operand);
  Export& add(int64_t key, const ops::Datum& datum);
  const ir::Values& outputs() const { return outputs_; }

 private:
  ExportedTensor computed(ir::Value value);
  std::vector<int64_t> labels(const ir::Dims& dims) const;

  Trace& trace_;
  Importer& importer_;
  int64_t serial_;  // Keeps this trace's labels apart from those of others.
  ir::Values outputs_;
  std::map<const ir::Node*, int> positions_;
  std::map<int64_t, int> overwrites_;  // The positions of those, by key.
};

}  // namespace onnxfuse::runtime
