// Checks what the caller passes to a run.
#pragma once

#include <unordered_map>

#include "runtime/session/engine.h"

namespace onnxfuse::runtime {

class FeedChecker {
 public:
  /// Without `takes_strides`, strided host tensors are copied.
  FeedChecker(const Script& script, Device device, bool takes_strides, int mask_slot);

  /// `Item` is `Tensor` or `Value`.
  template <typename Item>
  RunArguments arguments(const std::map<std::string, Item>& feeds,
                         const RunOptions& options) const {
    RunArguments arguments{.to_host = !options.stream && options.outputs.empty(),
                           .options = options};
    for (const auto& [name, item] : feeds) add_feed(name, item, arguments);
    finish(arguments);
    return arguments;
  }

  const ValueInfo& input_info(const std::string& name) const { return *find_input(name).info; }
  const ValueInfo& output_info(const std::string& name) const {
    return script_.outputs[find_output(name)];
  }
  int input_slot(const std::string& name) const { return find_input(name).slot; }

  /// Refuses a tensor that does not suit the input.
  void check(const std::string& name, const Tensor& tensor) const;

  /// The slots of the outputs of these names, or of all.
  Slots output_slots(const std::vector<std::string>& names) const;

 private:
  struct Input {
    const ValueInfo* info;
    int slot;
    std::shared_ptr<const Hint> hint;
  };

  void expect_sizes_of_mask(const Hint& mask);
  const Input& find_input(const std::string& name) const;
  int find_output(const std::string& name) const;
  Tensor checked(const Input& input, const Tensor& tensor, RunArguments& arguments) const;
  void add_feed(const std::string& name, const Tensor& tensor, RunArguments& arguments) const;
  void add_feed(const std::string& name, const Value& value, RunArguments& arguments) const;
  void check_destination(const std::string& name, const Tensor& tensor,
                         const RunArguments& arguments) const;
  void finish(RunArguments& arguments) const;

  const Script& script_;
  Device device_;
  bool takes_strides_;
  std::unordered_map<std::string_view, Input> inputs_;
  std::unordered_map<std::string_view, int> outputs_;
  std::unordered_map<std::string_view, int> node_outputs_;  // Their slots.
};

}  // namespace onnxfuse::runtime
