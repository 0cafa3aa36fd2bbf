#include "ops/check.h"

#include <map>

#include "core/fail.h"
#include "core/util.h"
#include "ops/operator.h"

namespace onnxfuse::ops {
namespace {

using model::Type;
using Words = std::vector<std::string_view>;

Words split(std::string_view text, std::string_view separators) {
  Words words;
  for (size_t at = 0; (at = text.find_first_not_of(separators, at)) != text.npos;) {
    words.push_back(text.substr(at, text.find_first_of(separators, at) - at));
    at += words.back().size();
  }
  return words;
}

bool remove_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

struct Parameter {
  std::string_view type;
  bool is_optional;
  bool repeats;
  bool is_sequence;

  explicit Parameter(std::string_view text)
      : is_optional(remove_suffix(text, "?")),
        repeats(remove_suffix(text, "...")),
        is_sequence(remove_suffix(text, ")")) {
    type = is_sequence ? text.substr(text.find('(') + 1) : text;
  }
};

std::vector<Parameter> parse_parameters(std::string_view text) {
  return map_to_vector(split(text, ", "), [](std::string_view word) { return Parameter(word); });
}

// In the order of the alternatives of `model::Attribute`.
constexpr std::array kAttributeKinds = {"int",  "float",  "string",  "tensor",    "graph", "type",
                                        "ints", "floats", "strings", "reference", "opaque"};

MaybeType type_of(const model::Attribute& attribute) {
  return std::visit(
      Overloaded{[](const WeightPtr& weight) -> MaybeType { return Type{weight->dtype()}; },
                 [](const Type& type) -> MaybeType { return type; },
                 []<typename T>(const T& /*value*/) -> MaybeType {
                   if (std::same_as<T, float> || std::same_as<T, std::vector<float>>) {
                     return Type{DType::Float32};
                   }
                   return Type{DType::Int64};
                 }},
      attribute);
}

class Checker {
 public:
  Checker(const model::Node& node, const Operator& row, Verdict& verdict)
      : node_(node), row_(row), verdict_(verdict) {}

  void check(const std::vector<MaybeType>& inputs) {
    const size_t arrow = row_.signature.find("->");
    const std::vector<Parameter> takes = parse_parameters(row_.signature.substr(0, arrow));
    const std::vector<Parameter> gives = parse_parameters(row_.signature.substr(arrow + 2));
    check_attributes();
    const bool inputs_fit = check_count("input", takes, node_.inputs);
    if (!check_count("output", gives, node_.outputs) || !inputs_fit) return;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i]) check_input(takes[std::min(i, takes.size() - 1)], node_.inputs[i], *inputs[i]);
    }
    if (!verdict_.problems.empty()) return;
    for (size_t i = 0; i < inputs.size(); ++i)
      has_untyped_input_ |= !inputs[i] && !node_.inputs[i].empty();
    for (size_t i = 0; i < node_.outputs.size(); ++i) {
      verdict_.outputs[i] = infer_output(gives[std::min(i, gives.size() - 1)]);
    }
  }

 private:
  enum Blame : bool { Invalid, Unsupported };

  template <typename... Args>
  void report(Blame blame, fmt::format_string<Args...> format, Args&&... args) {
    const std::string message = fmt::format(format, std::forward<Args>(args)...);
    verdict_.problems.push_back(Problem::of(node_, message, blame == Unsupported));
  }

  bool check_count(std::string_view what, const std::vector<Parameter>& parameters,
                   std::span<const std::string> names) {
    const bool is_open = !parameters.empty() && parameters.back().repeats;
    while (!is_open && names.size() > parameters.size() && names.back().empty())
      names = names.first(names.size() - 1);
    if (names.size() > parameters.size() && !is_open) {
      // Operators outside the standard gain operands from one release to the next.
      report(node_.domain.empty() ? Invalid : Unsupported, "it has {} {}s, but takes at most {}",
             names.size(), what, parameters.size());
      return false;
    }
    for (size_t i = 0; i < std::max(names.size(), parameters.size()); ++i) {
      const Parameter& parameter = parameters[std::min(i, parameters.size() - 1)];
      // The outputs of control flow and Split may be left unnamed.
      const bool may_be_blank = parameter.repeats && what == "output";
      const bool is_missing = i >= names.size() || (names[i].empty() && !may_be_blank);
      const bool may_be_missing =
          parameter.is_optional && (i >= names.size() || !parameter.repeats);
      if (is_missing && !may_be_missing) {
        report(Invalid, "{} {} is missing; its signature is {}", what, i, row_.signature);
        return false;
      }
    }
    return true;
  }

  void check_attributes() {
    Words known;
    for (std::string_view rule : split(row_.attributes, " ")) {
      const bool is_required = remove_suffix(rule, "!");
      const std::string_view name = known.emplace_back(rule.substr(0, rule.find(':')));
      if (const auto given = node_.attributes.find(name); given != node_.attributes.end()) {
        check_attribute(name, given->second, rule.substr(name.size() + 1));
      } else if (is_required) {
        report(Invalid, "the required attribute {} is missing", quote(name));
      }
    }
    for (const auto& [name, value] : node_.attributes) {
      if (contains(known, name)) continue;
      if (const auto* opaque = std::get_if<model::OpaqueAttribute>(&value)) {
        report(Unsupported, "attribute {} has {}", quote(name), opaque->description);
      } else {
        report(Unsupported, "attribute {} is unknown; it takes {}", quote(name),
               known.empty() ? "none" : join(known, ", "));
      }
    }
  }

  void check_attribute(std::string_view name, const model::Attribute& value,
                       std::string_view kind) {
    if (const auto* opaque = std::get_if<model::OpaqueAttribute>(&value)) {
      return report(Unsupported, "attribute {} has {}, which onnxfuse does not support",
                    quote(name), opaque->description);
    }
    const bool is_choice = !contains(kAttributeKinds, kind);
    const bool is_number = kind[0] == '-' || std::isdigit(kind[0]) != 0;
    const std::string_view expected = !is_choice ? kind : is_number ? "int" : "string";
    if (kAttributeKinds[value.index()] != expected) {
      return report(Invalid, "attribute {} is of kind {}; it must be of kind {}", quote(name),
                    kAttributeKinds[value.index()], expected);
    }
    if (!is_choice) return;
    const std::string given =
        is_number ? std::to_string(std::get<int64_t>(value)) : std::get<std::string>(value);
    // Old exporters write an empty string for the default.
    if (!given.empty() && !contains(split(kind, "|"), given)) {
      report(Unsupported, "attribute {} is {}; use one of {}", quote(name),
             is_number ? given : quote(given), join(split(kind, "|"), ", "));
    }
  }

  TypeSet allowed_types(std::string_view type) const {
    if (type == "A" || type == "any") return kAllTypes;
    if (type == "index") return DType::Int32 | DType::Int64;
    return type.size() == 1 ? row_.types[type[0] - 'T'] : *dtype_from_name(type);
  }

  static std::string list(TypeSet types) {
    return join(types.members(), ", ", [](DType type) { return name_of(type); });
  }

  void check_input(const Parameter& parameter, const std::string& name, Type type) {
    if (parameter.type == "any") return;
    if (parameter.type == "none")
      return report(Unsupported, "input {} is not supported; leave it out", quote(name));
    if (parameter.type != "A" && type.is_sequence != parameter.is_sequence) {
      return report(Invalid, "input {} must {}be a sequence", quote(name),
                    parameter.is_sequence ? "" : "not ");
    }
    if (const TypeSet allowed = allowed_types(parameter.type); !allowed.has(type.element)) {
      return report(Unsupported, "input {} is {}; cast it to one of {}", quote(name), type.name(),
                    list(allowed));
    }
    if (parameter.type.size() > 1) return;
    if (parameter.is_sequence) type.is_sequence = false;
    const auto& [first, first_name] = bound_.try_emplace(parameter.type, type, name).first->second;
    if (first != type) {
      report(Invalid, "input {} is {} but input {} is {}; cast one to the other's type",
             quote(first_name), first.name(), quote(name), type.name());
    }
  }

  MaybeType resolve(std::string_view source) {
    if (source == "#") {
      if (node_.attributes.size() > 1) report(Invalid, "it must have only one attribute");
      return node_.attributes.empty() ? std::nullopt : type_of(node_.attributes.begin()->second);
    }
    if (source.starts_with('@')) {
      const auto* code = node_.attribute<int64_t>(source.substr(1));
      if (code == nullptr || *code == 0) return std::nullopt;
      if (const std::optional<DType> type = dtype_from_code(*code)) return Type{*type};
      report(Unsupported, "attribute {} asks for element type {}, which is not a number or bool",
             quote(source.substr(1)), *code);
      return std::nullopt;
    }
    if (const std::optional<DType> type = dtype_from_name(source)) return Type{*type};
    const auto found = bound_.find(source);
    return found == bound_.end() ? std::nullopt : MaybeType(found->second.first);
  }

  MaybeType infer_output(const Parameter& parameter) {
    const size_t equals = parameter.type.find('=');
    for (const std::string_view source : split(parameter.type.substr(equals + 1), "|")) {
      MaybeType type = resolve(source);
      // Falling back on the next would only make more problems of an earlier one.
      if (!type && has_untyped_input_ && source.size() == 1) return std::nullopt;
      if (!type) continue;
      if (equals != parameter.type.npos) {
        const TypeSet allowed = allowed_types(parameter.type.substr(0, equals));
        if (!allowed.has(type->element)) {
          report(Unsupported, "it cannot give {}; use one of {}", type->name(), list(allowed));
        }
      }
      type->is_sequence |= parameter.is_sequence;
      return type;
    }
    const bool needs_attribute =
        node_.inputs.empty() || split(parameter.type, "|").back().find('@') != parameter.type.npos;
    if (equals != parameter.type.npos && verdict_.problems.empty() && needs_attribute) {
      report(Invalid, "nothing says what type its output has");
    }
    return std::nullopt;
  }

  const model::Node& node_;
  const Operator& row_;
  Verdict& verdict_;
  bool has_untyped_input_ = false;
  std::map<std::string_view, std::pair<Type, std::string_view>> bound_;  // With the first input.
};

}  // namespace

Problem Problem::of(const model::Node& node, const std::string& message, bool is_unsupported) {
  std::string cause = message;
  for (const std::string& input : node.inputs) {
    const std::string mention = "input " + quote(input);
    if (const size_t at = cause.find(mention); at != cause.npos) cause.erase(at, mention.size());
  }
  return {node.label() + ": " + message, is_unsupported, node.domain + "." + node.op_type + cause};
}

Verdict check_node(const model::Node& node, const Operator* row,
                   const std::vector<MaybeType>& inputs) {
  Verdict verdict{.outputs = std::vector<MaybeType>(node.outputs.size())};
  if (row == nullptr) {
    verdict.problems.push_back(explain_missing(node));
  } else {
    Checker(node, *row, verdict).check(inputs);
  }
  return verdict;
}

}  // namespace onnxfuse::ops
