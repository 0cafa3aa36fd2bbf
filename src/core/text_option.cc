#include "core/text_option.h"

#include "core/dtype.h"
#include "core/fail.h"
#include "onnxfuse/provider.h"

namespace onnxfuse {

void TextOption::refuse(std::string_view wanted) const {
  fail<InputError>("{} {} is {}; use {}", kind, quote(name), quote(value), wanted);
}

void TextOption::refuse_name(std::string_view known) const {
  fail<InputError>("{} {} is unknown; there are {}", kind, quote(name), known);
}

bool TextOption::flag() const {
  if (value == "1" || value == "true" || value == "True") return true;
  if (value != "0" && value != "false" && value != "False") refuse("1 or 0");
  return false;
}

bool set_session_option(Options& options, const TextOption& option) {
  if (option.name == "threads") {
    options.threads = option.positive<int>();
  } else if (option.name == "tf32") {
    options.tf32 = option.flag();
  } else if (option.name == "precision") {
    options.precision = dtype_from_name(option.value);
    if (!options.precision || !is_half(*options.precision)) option.refuse("float16 or bfloat16");
  } else if (option.name == "weights") {
    options.weights = dtype_from_name(option.value);
    if (options.weights != DType::Int8 && options.weights != DType::Int4)
      option.refuse("int8 or int4");
  } else if (option.name == "memory_limit") {
    options.memory_limit = option.positive<int64_t>();
  } else if (option.name == "skip_padding") {
    options.skip_padding = option.value;
  } else {
    return false;
  }
  return true;
}

void set_provider_option(Options& options, std::string_view name, std::string_view value) {
  const TextOption option{"provider option", name, value};
  if (!set_session_option(options, option)) option.refuse_name(kSessionOptionNames);
}

void check_provider_option(std::string_view name, std::string_view value) {
  Options unused;
  set_provider_option(unused, name, value);
}

}  // namespace onnxfuse
