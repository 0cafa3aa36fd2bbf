// Edits that keep a model readable. Changes of bytes seldom do, once a field's length changes.

#include <onnx-ml.pb.h>

#include <array>
#include <random>

namespace onnxfuse {
namespace {

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  size_t below(size_t count) { return random_() % count; }

  void mutate(proto::GraphProto& graph) {
    const size_t part = below(3);
    if (part == 0 && graph.node_size() > 0) mutate(any(*graph.mutable_node()), graph);
    if (part == 1 && graph.input_size() > 0)
      mutate(*any(*graph.mutable_input()).mutable_type()->mutable_tensor_type());
    if (part == 2 && graph.initializer_size() > 0) mutate(any(*graph.mutable_initializer()));
  }

 private:
  template <typename Items>
  typename Items::value_type& any(Items& items) {
    return items[static_cast<int>(below(items.size()))];
  }

  int64_t number() {
    constexpr auto kEdges =
        std::to_array<int64_t>({INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, int64_t{1} << 32,
                                int64_t{1} << 40, int64_t{1} << 62, 65536, 64, 33});
    return below(3) == 0 ? kEdges[below(kEdges.size())] : static_cast<int64_t>(below(9)) - 3;
  }

  // Lengthens or shortens a list, or leaves it; gives an item to overwrite, unless none is left.
  template <typename Items>
  typename Items::value_type* resize(Items& items) {
    const size_t change = below(4);
    if (change == 0 || items.empty()) return items.Add();
    if (change == 1) items.RemoveLast();
    return change == 1 ? nullptr : &any(items);
  }

  void mutate(proto::NodeProto& node, proto::GraphProto& graph) {
    if (node.attribute_size() > 0 && below(3) != 0) return mutate(any(*node.mutable_attribute()));
    proto::NodeProto& other = any(*graph.mutable_node());
    const std::string name = other.input_size() > 0 ? any(*other.mutable_input()) : "";
    if (std::string* input = resize(*node.mutable_input())) *input = name;
  }

  void mutate(proto::AttributeProto& attribute) {
    if (attribute.has_i()) attribute.set_i(number());
    if (attribute.has_f()) attribute.set_f(static_cast<float>(number()) / below(3));
    if (attribute.has_t()) mutate(*attribute.mutable_t());
    if (attribute.has_g()) mutate(*attribute.mutable_g());
    if (attribute.type() != proto::AttributeProto::INTS) return;
    if (int64_t* item = resize(*attribute.mutable_ints())) *item = number();
  }

  void mutate(proto::TypeProto::Tensor& type) {
    if (below(4) == 0) return type.set_elem_type(static_cast<int>(below(28)));
    auto* axis = resize(*type.mutable_shape()->mutable_dim());
    if (axis != nullptr) below(3) == 0 ? axis->set_dim_param("n") : axis->set_dim_value(number());
  }

  void mutate(proto::TensorProto& tensor) {
    std::string& bytes = *tensor.mutable_raw_data();
    const int64_t value = number();
    if (bytes.size() >= sizeof value && below(4) != 0) {
      bytes.replace(below(bytes.size() / sizeof value) * sizeof value, sizeof value,
                    reinterpret_cast<const char*>(&value), sizeof value);
    } else if (int64_t* size = resize(*tensor.mutable_dims())) {
      *size = value;
    }
  }

  std::mt19937_64 random_;
};

}  // namespace
}  // namespace onnxfuse

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  onnxfuse::Mutator mutator(seed);
  onnxfuse::proto::ModelProto model;
  if (mutator.below(4) == 0 || !model.ParseFromArray(data, static_cast<int>(size)))
    return LLVMFuzzerMutate(data, size, most);
  mutator.mutate(*model.mutable_graph());
  return model.SerializeToArray(data, static_cast<int>(most)) ? model.ByteSizeLong() : size;
}
