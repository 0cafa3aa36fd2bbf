#include <gtest/gtest.h>
#include <onnx-ml.pb.h>

#include <fstream>
#include <numeric>
#include <thread>

#include "onnxfuse/onnxfuse.h"

namespace onnxfuse {
namespace {

constexpr int kVocabulary = 17;
using Names = std::vector<std::string>;

void declare(proto::ValueInfoProto& value, const std::string& name, int type, const Names& sizes) {
  value.set_name(name);
  proto::TypeProto::Tensor& tensor = *value.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(type);
  for (const std::string& size : sizes) {
    auto& axis = *tensor.mutable_shape()->add_dim();
    if (size == "1")
      axis.set_dim_value(1);
    else
      axis.set_dim_param(size);
  }
}

/// A decoder whose cache is its tokens, and whose next token is their sum, modulo the vocabulary.
std::string summing_decoder() {
  constexpr int kInteger = proto::TensorProto::INT64;
  constexpr int kFloat = proto::TensorProto::FLOAT;
  proto::ModelProto model;
  model.set_ir_version(7);
  model.add_opset_import()->set_version(12);
  proto::GraphProto& graph = *model.mutable_graph();
  declare(*graph.add_input(), "input_ids", kInteger, {"batch", "new"});
  declare(*graph.add_input(), "attention_mask", kInteger, {"batch", "total"});
  declare(*graph.add_input(), "position_ids", kInteger, {"batch", "new"});
  declare(*graph.add_input(), "past", kInteger, {"batch", "1", "old", "1"});
  declare(*graph.add_output(), "logits", kFloat, {"batch", "1", "vocabulary"});
  declare(*graph.add_output(), "present", kInteger, {"batch", "1", "total", "1"});

  const auto add = [&](const std::string& result, const std::string& op,
                       const Names& inputs) -> proto::NodeProto& {
    proto::NodeProto& node = *graph.add_node();
    node.set_op_type(op);
    node.add_output(result);
    for (const std::string& input : inputs) node.add_input(input);
    return node;
  };
  const auto set = [](proto::NodeProto& node, const std::string& name, int64_t value) {
    proto::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    attribute.set_type(proto::AttributeProto::INT);
    attribute.set_i(value);
  };
  const auto set_axes = [](proto::NodeProto& node, const std::vector<int64_t>& axes) -> auto& {
    proto::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name("axes");
    attribute.set_type(proto::AttributeProto::INTS);
    for (const int64_t axis : axes) attribute.add_ints(axis);
    return node;
  };
  set(add("zero", "Constant", {}), "value_int", 0);
  set(add("one", "Constant", {}), "value_int", 1);
  set(add("count", "Constant", {}), "value_int", kVocabulary);
  set_axes(add("added", "Unsqueeze", {"input_ids"}), {1, 3});
  set(add("present", "Concat", {"past", "added"}), "axis", 2);
  set_axes(add("mask", "Unsqueeze", {"attention_mask"}), {1, 3});
  add("visible", "Mul", {"present", "mask"});
  set(set_axes(add("sum", "ReduceSum", {"visible"}), {2}), "keepdims", 0);
  add("next", "Mod", {"sum", "count"});
  add("tokens", "Range", {"zero", "count", "one"});
  add("is_next", "Equal", {"next", "tokens"});
  set(add("logits", "Cast", {"is_next"}), "to", kFloat);
  return model.SerializeAsString();
}

Generator open_summing_decoder() {
  const std::filesystem::path folder =
      std::filesystem::path(testing::TempDir()) / ("decoder-" + std::to_string(getpid()));
  create_directories(folder);
  std::ofstream(folder / "model.onnx", std::ios::binary) << summing_decoder();
  Generator generator(folder, {.session = {.device = "cpu", .threads = 2}});
  remove_all(folder);
  return generator;
}

void expect_sums(Generation& answer, const std::vector<int64_t>& prompt, int count) {
  int64_t sum = std::reduce(prompt.begin(), prompt.end());
  for (int i = 0; i < count; ++i, sum += sum % kVocabulary)
    EXPECT_EQ(answer.next(), sum % kVocabulary);
}

TEST(State, GrowsInPlaceAndTruncates) {
  const std::string model = summing_decoder();
  State state(Session::from_bytes(std::as_bytes(std::span(model)), {.device = "cpu"}));
  for (const int64_t token : {3, 4, 5}) {
    const int64_t total = state.length() + 1;
    const Tensor ids = Tensor::from<int64_t>({token}, {1, 1});
    state.run({{"input_ids", ids},
               {"position_ids", ids},
               {"attention_mask", Tensor::from(std::vector<int64_t>(total, 1), {1, total})}});
  }
  EXPECT_GE(state.in_place_updates(), 2);
  state.truncate(2);
  EXPECT_EQ(state.get("past").to_doubles(), (std::vector<double>{3, 4}));
  EXPECT_THROW(state.truncate(3), InputError);
}

TEST(Generator, EndsAtItsCountOrAStopToken) {
  const Generator generator = open_summing_decoder();
  Generation counted = generator.generate({1, 2}, 5);
  Generation stopped = generator.generate({1, 2}, 5, {.stop = {{6}}});
  expect_sums(counted, {1, 2}, 5);
  expect_sums(stopped, {1, 2}, 2);
  EXPECT_FALSE(counted.next());
  EXPECT_FALSE(stopped.next());
  EXPECT_EQ(generator.stats().largest_batch, 2);
  EXPECT_THROW(generator.generate({}, 5), InputError);
}

TEST(Concurrency, ThreadsJoinAndLeaveAGenerator) {
  const Generator generator = open_summing_decoder();
  std::vector<std::jthread> threads(6);
  for (int first = 1; std::jthread& thread : threads) {
    thread = std::jthread([&, first = first++] {
      for (int i = 1; i < 20; ++i) {
        const std::vector<int64_t> prompt(i, first);
        Generation answer = generator.generate(prompt, 12);
        expect_sums(answer, prompt, std::min(i, 12));
      }
    });
  }
}

}  // namespace
}  // namespace onnxfuse
