#pragma once

#include <set>

#include "ops/context.h"
#include "runtime/trace/signature.h"

namespace onnxfuse::runtime {

/// The sizes that the traces of one stage took to be static. One that turns out to change is
/// dynamic from then on.
class SizeHistory {
 public:
  /// `index` is an axis, or a negative number that stands for an element.
  bool has_changed(int64_t key, int index, int64_t value);

 private:
  std::map<std::pair<int64_t, int>, std::optional<int64_t>> values_;
};

/// Brings values of the store into a trace, and writes down in a signature what it assumes of them.
class Importer {
 public:
  /// Without a `history` every size is static.
  Importer(const Store& store, const ReadElements& read, SizeHistory* history, Signature& signature,
           ir::Builder& builder)
      : store_(store), read_(read), history_(history), signature_(signature), builder_(builder) {}

  /// Nothing if the key is missing. `may_be_known` lets a tensor that was a literal be one again.
  std::optional<ops::Datum> take(int64_t key, bool may_be_known);

  ir::Dim length_of(int64_t key);
  ir::Value element_of(int64_t key, int position);
  ir::Values open(int64_t key);

  /// The operand behind an `Input` node, and that node's elements as a steering value.
  int operand_of(const ir::Node& input) const { return operands_[input.as<ir::Input>()->index]; }
  ir::Elements read(const ir::Node& input, int origin);

  /// The operand that `value` is the whole of, if any.
  std::optional<int> as_operand(ir::Value value) const;
  /// For an input that a later stage may overwrite, so that no other name for it must reach there.
  void never_pass_on(ir::Value input) { unshared_.insert(&input.node()); }

  /// For each of the program's inputs.
  const std::vector<int>& operands() const { return operands_; }

 private:
  using Source = Signature::Source;

  ir::Value take_tensor(Reference reference, const Hint* hint, bool may_be_known);
  ir::Value take_strided(const Tensor& tensor, int operand);
  ir::Dim enter(Source source, int64_t value, int64_t label, ir::Range range);
  ir::Dim symbol(Source source, int64_t value, ir::Range range);
  const ir::Dims& elements_of(int operand, const std::vector<int64_t>* labels);

  const Store& store_;
  const ReadElements& read_;
  SizeHistory* history_;
  Signature& signature_;
  ir::Builder& builder_;

  std::vector<int> operands_;
  std::set<const ir::Node*> unshared_;
  std::map<std::pair<int64_t, int64_t>, ir::Dim> shared_;  // By label and value.
  std::map<int64_t, ir::Dim> lengths_;
  std::map<Reference, ir::Value> elements_;  // Of sequences.
  std::map<int, std::vector<int>>
      orders_;  // Of strided operands: their axes as they lie in memory.
};

}  // namespace onnxfuse::runtime
