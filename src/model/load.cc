#include "model/load.h"

#include <array>
#include <climits>
#include <fstream>

#include "core/dtype.h"
#include "core/fail.h"
#include "core/limits.h"
#include "core/util.h"
#include "model/misformat.h"
#include "model/skeleton.h"
#include "model/tensor_proto.h"

namespace onnxfuse::model {
namespace {

using Opsets = std::map<std::string, int>;

std::string canonical_domain(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

template <typename Imports>
Opsets read_opsets(const Imports& imports, Opsets opsets = {}) {
  for (const auto& import : imports) {
    opsets[canonical_domain(import.domain())] =
        static_cast<int>(std::clamp<int64_t>(import.version(), 0, INT_MAX));
  }
  return opsets;
}

Opsets opsets_of(const proto::ModelProto& proto) {
  // ONNX Runtime needs no import for its own operators, so its tools often write none.
  Opsets implied{{"com.microsoft", 1}};
  if (proto.opset_import().empty()) {
    if (proto.ir_version() >= proto::IR_VERSION_2017_11_3) {
      fail<ModelError>(
          "the model imports no opset, as if its file were truncated; get the whole file, or add "
          "an opset_import");
    }
    implied[""] = 1;
  }
  return read_opsets(proto.opset_import(), implied);
}

// Throws `UnsupportedError`, with a description of the type, if onnxfuse lacks it.
void read_type(const proto::TypeProto& type, ValueInfo& info) {
  if (type.has_optional_type() && !info.is_optional && !info.is_sequence) {
    info.is_optional = true;
    return read_type(type.optional_type().elem_type(), info);
  }
  if (type.has_sequence_type() && !info.is_sequence) {
    info.is_sequence = true;
    return read_type(type.sequence_type().elem_type(), info);
  }
  if (!type.has_tensor_type()) throw UnsupportedError("a map, sparse or nested type");
  const auto& tensor = type.tensor_type();
  const std::optional<DType> element = dtype_from_code(tensor.elem_type());
  if (!element) throw UnsupportedError(describe_element_code(tensor.elem_type()));
  info.dtype = *element;
  if (!tensor.has_shape()) return;
  info.shape = map_to_vector(tensor.shape().dim(), [](const auto& axis) {
    // Some converters write -1 for a size that they do not know.
    const bool is_fixed = axis.has_dim_value() && axis.dim_value() >= 0;
    return Dimension{is_fixed ? std::optional(axis.dim_value()) : std::nullopt, axis.dim_param()};
  });
}

bool is_unspecified(const proto::TypeProto& type) {
  if (type.has_optional_type()) return is_unspecified(type.optional_type().elem_type());
  if (type.has_sequence_type()) return is_unspecified(type.sequence_type().elem_type());
  return type.has_tensor_type() ? type.tensor_type().elem_type() == 0
                                : type.value_case() == proto::TypeProto::VALUE_NOT_SET;
}

/// Turns protobuf messages into a `Model`, moving the weights out of them.
class Reader {
 public:
  explicit Reader(std::optional<std::filesystem::path> path) : weights_(std::move(path)) {}

  auto taken_weights() && { return std::move(weights_.taken); }

  Model read(proto::ModelProto& proto) {
    const Opsets opsets = opsets_of(proto);
    model_.metadata = {proto.producer_name(), proto.graph().name(),       proto.domain(),
                       proto.doc_string(),    proto.graph().doc_string(), proto.model_version()};
    for (const proto::StringStringEntryProto& entry : proto.metadata_props())
      model_.metadata.custom_metadata_map[entry.key()] = entry.value();
    model_.graph = read_graph(*proto.mutable_graph(), opsets);
    for (proto::FunctionProto& function : *proto.mutable_functions()) {
      read_function(function, read_opsets(function.opset_import(), opsets));
    }
    return std::move(model_);
  }

 private:
  Port read_port(const proto::ValueInfoProto& proto) {
    Port port{.info = {.name = proto.name()}};
    if (is_unspecified(proto.type())) return port;
    try {
      read_type(proto.type(), port.info);
      port.is_typed = true;
    } catch (const UnsupportedError& type) {
      model_.opaque_values[proto.name()] = type.what();
    }
    return port;
  }

  template <typename TensorMessage>
  void read_initializer(const std::string& name, TensorMessage& proto, Graph& graph) {
    try {
      if (!graph.initializers.emplace(name, weights_.take(proto)).second) {
        fail<ModelError>("another has the same name");
      }
    } catch (const UnsupportedError& type) {
      model_.opaque_values[name] = type.what();
    } catch (const OutOfMemoryError&) {
      throw;
    } catch (const Error& error) {
      fail<ModelError>("initializer {}: {}", quote(name), error.what());
    }
  }

  Attribute read_attribute(proto::AttributeProto& proto, const Opsets& opsets) {
    using Kind = proto::AttributeProto;
    if (!proto.ref_attr_name().empty()) return AttributeReference{proto.ref_attr_name()};
    // IR version 1 had no `type`, and told kinds apart by which field was set.
    const auto is = [&](Kind::AttributeType kind, bool is_set) {
      return proto.type() == kind || (proto.type() == Kind::UNDEFINED && is_set);
    };
    if (is(Kind::INT, proto.has_i())) return proto.i();
    if (is(Kind::FLOAT, proto.has_f())) return proto.f();
    if (is(Kind::STRING, proto.has_s())) return proto.s();
    if (is(Kind::TENSOR, proto.has_t())) return weights_.take(*proto.mutable_t());
    if (is(Kind::SPARSE_TENSOR, false)) {
      return weights_.take(*proto.mutable_sparse_tensor());
    }
    if (is(Kind::GRAPH, proto.has_g())) {
      return std::make_shared<const Graph>(read_graph(*proto.mutable_g(), opsets));
    }
    if (is(Kind::INTS, proto.ints_size() > 0)) {
      return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
    }
    if (is(Kind::FLOATS, proto.floats_size() > 0)) {
      return std::vector<float>(proto.floats().begin(), proto.floats().end());
    }
    if (is(Kind::STRINGS, proto.strings_size() > 0)) {
      return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    }
    if (is(Kind::TYPE_PROTO, false)) {
      ValueInfo info;
      read_type(proto.tp(), info);
      return Type{info.dtype, info.is_sequence};
    }
    return OpaqueAttribute{"an unknown kind of value"};
  }

  template <typename AttributeMessages>
  Attributes read_attributes(AttributeMessages& protos, const Opsets& opsets,
                             const std::function<std::string()>& owner) {
    Attributes attributes;
    for (proto::AttributeProto& proto : protos) {
      try {
        if (attributes.contains(proto.name())) fail<ModelError>("it is given twice");
        attributes[proto.name()] = read_attribute(proto, opsets);
      } catch (const UnsupportedError& type) {
        attributes[proto.name()] = OpaqueAttribute{type.what()};
      } catch (const OutOfMemoryError&) {
        throw;
      } catch (const Error& error) {
        fail<ModelError>("{}: attribute {}: {}", owner(), quote(proto.name()), error.what());
      }
    }
    return attributes;
  }

  template <typename NodeMessages>
  void read_nodes(NodeMessages& protos, const Opsets& opsets, Graph& graph) {
    for (proto::NodeProto& proto : protos) {
      Node node{.name = proto.name(),
                .domain = canonical_domain(proto.domain()),
                .op_type = proto.op_type(),
                .overload = proto.overload(),
                .inputs = {proto.input().begin(), proto.input().end()},
                .outputs = {proto.output().begin(), proto.output().end()}};
      if (const auto opset = opsets.find(node.domain); opset != opsets.end()) {
        node.opset = opset->second;
      }
      node.attributes =
          read_attributes(*proto.mutable_attribute(), opsets, [&] { return node.label(); });
      graph.nodes.push_back(std::move(node));
    }
    sort_nodes(graph);
  }

  Graph read_graph(proto::GraphProto& proto, const Opsets& opsets) {
    Graph graph;
    for (const auto& input : proto.input()) graph.inputs.push_back(read_port(input));
    for (const auto& output : proto.output()) graph.outputs.push_back(read_port(output));
    for (auto& tensor : *proto.mutable_initializer())
      read_initializer(tensor.name(), tensor, graph);
    for (auto& sparse : *proto.mutable_sparse_initializer()) {
      read_initializer(sparse.values().name(), sparse, graph);
    }
    read_nodes(*proto.mutable_node(), opsets, graph);
    return graph;
  }

  void read_function(proto::FunctionProto& proto, const Opsets& opsets) {
    const auto port = [](const std::string& name) { return Port{.info = {.name = name}}; };
    Function function{.body = {.inputs = map_to_vector(proto.input(), port),
                               .outputs = map_to_vector(proto.output(), port)}};
    const auto label = [&] { return "function " + quote(proto.name()); };
    function.defaults = read_attributes(*proto.mutable_attribute_proto(), opsets, label);
    read_nodes(*proto.mutable_node(), opsets, function.body);
    const std::tuple key{canonical_domain(proto.domain()), proto.name(), proto.overload()};
    if (!model_.functions.emplace(key, std::move(function)).second) {
      fail<ModelError>("{} is defined twice", label());
    }
  }

  WeightReader weights_;
  Model model_;
};

void check_size(std::string_view what, uintmax_t bytes) {
  if (bytes > INT_MAX) {
    fail<ModelError>("{} has {} bytes, past protobuf's limit of 2 GB; save it with external data",
                     what, bytes);
  }
}

}  // namespace

std::string describe_element_code(int code) {
  if (code == proto::TensorProto::STRING) return "type string";
  if (code == proto::TensorProto::COMPLEX64) return "type complex64";
  if (code == proto::TensorProto::COMPLEX128) return "type complex128";
  return fmt::format("the unknown element type {}", code);
}

Model load_file(const std::filesystem::path& path) {
  const std::string name = quote(path.string());
  std::error_code error;
  const uintmax_t bytes = file_size(path, error);
  if (error) fail<ModelError>("cannot read {}: {}", name, error.message());
  check_size(name, bytes);
  std::ifstream file(path, std::ios::binary);
  if (!file) fail<ModelError>("cannot read {}: {}", name, std::generic_category().message(errno));

  proto::ModelProto proto;
  if (!proto.ParseFromIstream(&file) || !proto.has_graph()) {
    std::array<char, kTellingBytes> start{};
    file.clear();
    file.seekg(0).read(start.data(), start.size());
    fail<ModelError>("{} is not an ONNX model: {}", name,
                     diagnose_model({start.data(), static_cast<size_t>(file.gcount())}));
  }
  return Reader(path).read(proto);
}

Model load_bytes(std::span<const std::byte> bytes) {
  check_size("the model", bytes.size());
  const auto proto = std::make_shared<proto::ModelProto>();
  if (!proto->ParseFromArray(bytes.data(), length(bytes)) || !proto->has_graph()) {
    fail<ModelError>("the data is not an ONNX model: {}",
                     diagnose_model({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
  }
  Reader reader(std::nullopt);
  Model model = reader.read(*proto);
  model.skeleton = std::make_shared<Skeleton>();
  model.skeleton->message = proto;
  model.skeleton->tensors = std::move(reader).taken_weights();
  return model;
}

}  // namespace onnxfuse::model
