#include "ort/read_graph.h"

#include "core/dtype.h"
#include "core/fail.h"
#include "core/limits.h"
#include "core/storage.h"
#include "core/util.h"

namespace onnxfuse::ort {
namespace {

std::optional<DType> dtype_of(ONNXTensorElementDataType type) {
  // ONNX Runtime numbers these two apart from the standard.
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2) return DType::UInt2;
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2) return DType::Int2;
  return type <= ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1 ? dtype_from_code(type) : std::nullopt;
}

std::optional<ValueInfo> describe(Ort::ConstTypeInfo type) {
  if (type.GetONNXType() == ONNX_TYPE_SEQUENCE || type.GetONNXType() == ONNX_TYPE_OPTIONAL) {
    const bool is_sequence = type.GetONNXType() == ONNX_TYPE_SEQUENCE;
    const Ort::TypeInfo content = is_sequence ? type.GetSequenceTypeInfo().GetSequenceElementType()
                                              : type.GetOptionalTypeInfo().GetOptionalElementType();
    std::optional<ValueInfo> info = describe(content.GetConst());
    if (info) (is_sequence ? info->is_sequence : info->is_optional) = true;
    return info;
  }
  if (type.GetONNXType() != ONNX_TYPE_TENSOR) return std::nullopt;
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  const std::optional<DType> element = dtype_of(tensor.GetElementType());
  if (!element || tensor.GetDimensionsCount() > limits::kRank) return std::nullopt;
  ValueInfo info{.dtype = *element};
  if (!tensor.HasShape()) return info;
  info.shape.emplace();
  const std::vector<const char*> names = tensor.GetSymbolicDimensions();
  for (const int64_t size : tensor.GetShape()) {
    info.shape->push_back(size >= 0 ? Dimension{size} : Dimension{{}, names[info.shape->size()]});
  }
  return info;
}

std::string name_of(Ort::ConstValueInfo value) { return value == nullptr ? "" : value.GetName(); }

model::Port read_port(Ort::ConstValueInfo value) {
  const std::optional<ValueInfo> info = read_info(value);
  return {info.value_or(ValueInfo{value.GetName()}), info.has_value()};
}

template <typename T>
T single(Ort::ConstOpAttr attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <typename T>
std::vector<T> several(Ort::ConstOpAttr attribute) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  return values;
}

}  // namespace

std::optional<ValueInfo> read_info(Ort::ConstValueInfo value) {
  const OrtTypeInfo* type = nullptr;
  const Ort::Status status(Ort::GetApi().GetValueInfoTypeInfo(value, &type));
  std::optional<ValueInfo> info =
      type != nullptr ? describe(Ort::ConstTypeInfo(type)) : std::nullopt;
  if (info) info->name = value.GetName();
  return info;
}

bool can_cross(Ort::ConstValueInfo value) {
  const std::optional<ValueInfo> info = read_info(value);
  return info && !info->is_sequence && !info->is_optional && bits_of(info->dtype) >= 8;
}

Tensor view_of(Ort::ConstValue value, Device device) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  const std::optional<DType> type = dtype_of(info.GetElementType());
  if (!type) throw UnsupportedError("it has a tensor that holds neither numbers nor bools");
  return Tensor::wrap(*type, info.GetShape(), value.GetTensorRawData(), device);
}

std::vector<Ort::ConstValueInfo> values_read(Ort::ConstNode node) {
  std::vector<Ort::ConstValueInfo> values =
      concatenated(node.GetInputs(), node.GetImplicitInputs());
  std::erase_if(values, [](Ort::ConstValueInfo value) { return value == nullptr; });
  return values;
}

GraphReader::GraphReader(Ort::ConstGraph graph, bool copies_weights)
    : copies_weights_(copies_weights) {
  opsets_["com.microsoft"] = 1;
  for (const auto& [domain, version] : graph.GetOperatorSets())
    opsets_[domain] = static_cast<int>(version);
}

WeightPtr GraphReader::read_weight(Ort::ConstValue value) const {
  const Tensor view = view_of(value, Device::cpu());
  if (!copies_weights_) return std::make_shared<Weight>(Tensor::empty(view.dtype(), {0}));
  const std::span bytes(static_cast<const std::byte*>(view.data()), value.GetTensorSizeInBytes());
  return std::make_shared<Weight>(bits_of(view.dtype()) < 8
                                      ? unpack_narrow(view.dtype(), view.shape(), bytes)
                                      : Tensor::copy_of(view.dtype(), view.shape(), bytes));
}

model::Attribute GraphReader::read_attribute(Ort::ConstOpAttr attribute) const {
  OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
  const Ort::Status status(Ort::GetApi().OpAttr_GetType(attribute, &type));
  switch (type) {
    case ORT_OP_ATTR_INT:
      return single<int64_t>(attribute);
    case ORT_OP_ATTR_FLOAT:
      return single<float>(attribute);
    case ORT_OP_ATTR_STRING:
      return single<std::string>(attribute);
    case ORT_OP_ATTR_INTS:
      return several<int64_t>(attribute);
    case ORT_OP_ATTR_FLOATS:
      return several<float>(attribute);
    case ORT_OP_ATTR_STRINGS:
      return several<std::string>(attribute);
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value value;
      Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(value));
      return read_weight(value.GetConst());
    }
    default:
      return model::OpaqueAttribute{"a kind that ONNX Runtime does not show to plugins"};
  }
}

model::Node GraphReader::read_node(Ort::ConstNode node) const {
  model::Node read{.name = node.GetName(),
                   .domain = node.GetDomain(),
                   .op_type = node.GetOperatorType(),
                   .inputs = map_to_vector(node.GetInputs(), name_of),
                   .outputs = map_to_vector(node.GetOutputs(), name_of)};
  if (const auto opset = opsets_.find(read.domain); opset != opsets_.end())
    read.opset = opset->second;
  for (const Ort::ConstOpAttr& attribute : node.GetAttributes())
    read.attributes[attribute.GetName()] = read_attribute(attribute);
  for (const auto& [name, graph] : node.GetSubgraphs()) {
    read.attributes[name] = std::make_shared<const model::Graph>(
        read_graph(graph.GetNodes(), graph.GetInputs(), graph.GetOutputs()));
  }
  return read;
}

model::Graph GraphReader::read_graph(const std::vector<Ort::ConstNode>& nodes,
                                     const std::vector<Ort::ConstValueInfo>& inputs,
                                     const std::vector<Ort::ConstValueInfo>& outputs) const {
  model::Graph graph{map_to_vector(inputs, read_port), map_to_vector(outputs, read_port)};
  const auto add_if_constant = [&](Ort::ConstValueInfo value) {
    const std::string name = value.GetName();
    if (!value.IsConstantInitializer() || graph.initializers.contains(name)) return;
    if (std::ranges::find(graph.inputs, name, &model::Port::name) != graph.inputs.end()) return;
    Ort::ConstValue weight;
    Ort::ThrowOnError(value.GetInitializer(weight));
    graph.initializers[name] = read_weight(weight);
  };
  for (const Ort::ConstNode& node : nodes) {
    graph.nodes.push_back(read_node(node));
    std::ranges::for_each(values_read(node), add_if_constant);
  }
  std::ranges::for_each(outputs, add_if_constant);
  return graph;
}

model::Model GraphReader::read(const std::vector<Ort::ConstNode>& nodes,
                               const std::vector<Ort::ConstValueInfo>& inputs,
                               const std::vector<Ort::ConstValueInfo>& outputs) const {
  return {read_graph(nodes, inputs, outputs)};
}

}  // namespace onnxfuse::ort
