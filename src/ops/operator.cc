#include "ops/operator.h"

#include "core/fail.h"
#include "core/util.h"
#include "ops/next_token.h"

namespace onnxfuse::ops {
namespace {

int newest_opset(std::string_view domain) { return domain.empty() ? 29 : 1; }

std::string qualified_name(const model::Node& node) {
  return node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
}

std::span<const Operator> rows_named(std::string_view name) {
  return std::ranges::equal_range(all_operators(), name, {}, &Operator::name);
}

// The kinds of operator that onnxfuse leaves out on purpose.
std::string_view excluded_kind(const model::Node& node) {
  const std::string_view name = node.op_type;
  if (node.domain == "ai.onnx.ml") return "the classical machine learning of ai.onnx.ml";
  if (node.domain.ends_with(".training")) return "training";
  if (name.starts_with("String") || name == "RegexFullMatch" || name == "TfIdfVectorizer") {
    return "operators on text";
  }
  if (name.ends_with("Search") || name == "Sampling")
    return "operators that hold a whole generation loop";
  if (name.ends_with("PagedAttention") || name.starts_with("Varlen"))
    return "operators on paged caches and ragged batches";
  return name == "ImageDecoder" ? "image decoding" : "this operator";
}

}  // namespace

const Table& all_operators() {
  static const Table table = [] {
    Table rows;
    for (const auto family : {activation_operators,
                              arithmetic_operators,
                              attention_operators,
                              block_quantization_operators,
                              cast_operators,
                              control_flow_operators,
                              convolution_operators,
                              einsum_operators,
                              expert_operators,
                              gather_operators,
                              generator_operators,
                              gguf_operators,
                              group_query_operators,
                              logic_operators,
                              loss_operators,
                              matmul_operators,
                              microsoft_operators,
                              microsoft_attention_operators,
                              microsoft_vision_operators,
                              normalization_operators,
                              ordering_operators,
                              packing_operators,
                              pooling_operators,
                              qlinear_operators,
                              quantization_operators,
                              random_operators,
                              recurrent_operators,
                              reduction_operators,
                              resize_operators,
                              scatter_operators,
                              sequence_operators,
                              shape_operators,
                              signal_operators,
                              slicing_operators,
                              state_space_operators,
                              suppression_operators,
                              warping_operators}) {
      rows = concatenated(std::move(rows), family());
    }
    std::ranges::sort(rows, {},
                      [](const Operator& row) { return std::pair(row.name, row.first_opset); });
    return rows;
  }();
  return table;
}

const Operator* find_operator(const model::Node& node) {
  if (node.opset > newest_opset(node.domain) || contains(node.op_type, '.')) return nullptr;
  if (node.domain == "onnxfuse" && node.op_type == "NextToken") return &next_token_operator();
  const Operator* found = nullptr;
  for (const Operator& row : rows_named(qualified_name(node))) {
    if (row.first_opset <= node.opset) found = &row;
  }
  return found;
}

Problem explain_missing(const model::Node& node) {
  const std::span<const Operator> rows = rows_named(qualified_name(node));
  if (rows.empty()) {
    return Problem::of(node,
                       fmt::format("onnxfuse does not run {}; to run such a model, use onnxfuse as "
                                   "a plugin of ONNX Runtime "
                                   "(docs/onnxruntime.md)",
                                   excluded_kind(node)),
                       true);
  }
  const int newest = newest_opset(node.domain);
  std::string message = fmt::format(
      "onnxfuse runs it at opsets {} to {}, not {}; convert the model with onnx.version_converter",
      rows[0].first_opset, newest, node.opset);
  if (node.opset == 0)
    message = fmt::format("the model imports no opset for domain {}; add one", quote(node.domain));
  if (node.opset > newest) {
    message = fmt::format(
        "opset {0} is newer than this onnxfuse, which knows opsets up to {1}; upgrade onnxfuse, or "
        "export the model at opset {1}, or convert it with onnx.version_converter",
        node.opset, newest);
  }
  Problem problem = Problem::of(node, message, true);
  if (node.opset == 0 || node.opset > newest) problem.cause = "the opset of " + node.domain;
  return problem;
}

OperatorInfo describe(const Operator& row) {
  const size_t dot = row.name.rfind('.');
  OperatorInfo info{.domain = std::string(row.name.substr(0, dot == row.name.npos ? 0 : dot)),
                    .name = std::string(row.name.substr(dot + 1)),
                    .first_opset = row.first_opset,
                    .signature = std::string(row.signature),
                    .attributes = std::string(row.attributes)};
  const bool is_last = &row == &rows_named(row.name).back();
  info.last_opset = is_last ? newest_opset(info.domain) : (&row + 1)->first_opset - 1;
  for (int variable = 0; variable < length(row.types); ++variable) {
    if (std::vector<DType> members = row.types[variable].members(); !members.empty()) {
      info.type_variables.emplace_back(std::string(1, "TUVW"[variable]), std::move(members));
    }
  }
  return info;
}

}  // namespace onnxfuse::ops
