#include "c_api/boundary.h"

struct onnxfuse_error {
  onnxfuse_error_kind kind;
  std::string message;
};

namespace onnxfuse::c_api {
namespace {

// For when there is no memory even for an error. Its message is short enough to need none.
onnxfuse_error no_memory{ONNXFUSE_ERROR_OUT_OF_MEMORY, "out of memory"};

template <typename Class>
bool is(const std::exception& error) {
  return dynamic_cast<const Class*>(&error) != nullptr;
}

onnxfuse_error_kind kind_of(const std::exception& error) {
  if (is<UnsupportedError>(error)) return ONNXFUSE_ERROR_UNSUPPORTED;
  if (is<ModelError>(error)) return ONNXFUSE_ERROR_MODEL;
  if (is<InputError>(error)) return ONNXFUSE_ERROR_INPUT;
  if (is<DeadlineError>(error)) return ONNXFUSE_ERROR_DEADLINE;
  if (is<CancelledError>(error)) return ONNXFUSE_ERROR_CANCELLED;
  if (is<OutOfMemoryError>(error) || is<std::bad_alloc>(error)) return ONNXFUSE_ERROR_OUT_OF_MEMORY;
  return is<DeviceError>(error) ? ONNXFUSE_ERROR_DEVICE : ONNXFUSE_ERROR_OTHER;
}

}  // namespace

onnxfuse_error* current_error() noexcept {
  try {
    try {
      throw;
    } catch (const std::exception& error) {
      return new onnxfuse_error{kind_of(error), error.what()};
    } catch (...) {
      return new onnxfuse_error{ONNXFUSE_ERROR_OTHER, "an exception of an unknown type was thrown"};
    }
  } catch (const std::bad_alloc&) {
    return &no_memory;
  }
}

void for_each_option(const char* const* options,
                     const std::function<void(const TextOption&)>& set) {
  for (; options != nullptr && *options != nullptr; ++options) {
    const std::string_view text = *options;
    const size_t equals = text.find('=');
    if (equals == std::string_view::npos)
      fail<InputError>("option {} has no value; write it as name=value", quote(text));
    set({"option", text.substr(0, equals), text.substr(equals + 1)});
  }
}

bool set_device_or_session_option(Options& options, const TextOption& option) {
  if (option.name != "device") return set_session_option(options, option);
  options.device = option.value;
  return true;
}

Feeds to_feeds(const onnxfuse_feed* feeds, size_t count) {
  Feeds named;
  for (const auto& [name, tensor] : required(feeds, count, "the list of feeds")) {
    if (!named.emplace(required(name, "a feed's name"), required(tensor, "a feed's tensor")->value)
             .second)
      fail<InputError>("input {} is fed twice", quote(name));
  }
  return named;
}

}  // namespace onnxfuse::c_api

const char* onnxfuse_version() { return onnxfuse::version().data(); }

onnxfuse_error_kind onnxfuse_error_get_kind(const onnxfuse_error* error) { return error->kind; }
const char* onnxfuse_error_message(const onnxfuse_error* error) { return error->message.c_str(); }

void onnxfuse_error_free(onnxfuse_error* error) {
  if (error != &onnxfuse::c_api::no_memory) delete error;
}
