#include <algorithm>
#include <deque>

#include "c_api/boundary.h"
#include "core/util.h"

namespace onnxfuse::c_api {

/// Inputs or outputs in the form of C. They point into the `ValueInfo`s.
class Ports {
 public:
  explicit Ports(const std::vector<ValueInfo>& infos) {
    for (const ValueInfo& info : infos) {
      Shape& shape = shapes_.emplace_back();
      std::vector<const char*>& names = axis_names_.emplace_back();
      for (const Dimension& axis :
           info.shape ? std::span(*info.shape) : std::span<const Dimension>()) {
        shape.push_back(axis.size.value_or(-1));
        names.push_back(axis.name.c_str());
      }
      ports_.push_back({info.name.c_str(), c_name_of(info.dtype), info.shape ? length(shape) : -1,
                        shape.data(), names.data()});
    }
  }

  const std::vector<onnxfuse_port>& list() const { return ports_; }

 private:
  std::deque<Shape> shapes_;
  std::deque<std::vector<const char*>> axis_names_;
  std::vector<onnxfuse_port> ports_;
};

}  // namespace onnxfuse::c_api

struct onnxfuse_session {
  onnxfuse::Session value;
  std::string device = value.device().name();
  onnxfuse::c_api::Ports inputs{value.inputs()};
  onnxfuse::c_api::Ports outputs{value.outputs()};
};

namespace onnxfuse::c_api {
namespace {

Options session_options(const char* const* texts) {
  Options options;
  for_each_option(texts, [&](const TextOption& option) {
    if (!set_device_or_session_option(options, option))
      option.refuse_name(fmt::format("device, {}", kSessionOptionNames));
  });
  return options;
}

Deadline deadline_after(const TextOption& timeout) {
  constexpr double kForever = 1e9;  // Any more would overflow the clock.
  const auto seconds = timeout.number<double>();
  if (!(seconds >= 0)) timeout.refuse("a number of seconds");
  const std::chrono::duration<double> wait(std::min(seconds, kForever));
  return Deadline::clock::now() + std::chrono::duration_cast<Deadline::duration>(wait);
}

RunOptions run_options(const char* const* texts) {
  RunOptions options;
  for_each_option(texts, [&](const TextOption& option) {
    if (option.name == "timeout") {
      options.deadline = deadline_after(option);
    } else if (option.name == "stream") {
      options.stream = Stream{option.number<uintptr_t>("a stream's handle in decimal")};
    } else if (option.name == "keep_on_device") {
      options.keep_on_device = option.flag();
    } else {
      option.refuse_name("timeout, stream and keep_on_device");
    }
  });
  return options;
}

const Session& value_of(const onnxfuse_session* session) {
  return required(session, "the session")->value;
}

}  // namespace

extern "C" {

ONNXFUSE_API onnxfuse_error* onnxfuse_session_open(const char* path, const char* const* options,
                                                   onnxfuse_session** session) {
  return create(session,
                [&] { return Session(required(path, "the path"), session_options(options)); });
}

ONNXFUSE_API onnxfuse_error* onnxfuse_session_from_bytes(const void* model, size_t bytes,
                                                         const char* const* options,
                                                         onnxfuse_session** session) {
  return create(session, [&] {
    return Session::from_bytes(required(static_cast<const std::byte*>(model), bytes, "the model"),
                               session_options(options));
  });
}

ONNXFUSE_API onnxfuse_error* onnxfuse_session_get_info(const onnxfuse_session* session,
                                                       onnxfuse_session_info* info) {
  return reporting([&] {
    const auto& inputs = required(session, "the session")->inputs.list();
    const auto& outputs = session->outputs.list();
    *required(info, "the place for the result") = {session->device.c_str(), inputs.size(),
                                                   inputs.data(), outputs.size(), outputs.data()};
  });
}

ONNXFUSE_API onnxfuse_error* onnxfuse_session_run(const onnxfuse_session* session,
                                                  const onnxfuse_feed* feeds, size_t feed_count,
                                                  const char* const* output_names,
                                                  onnxfuse_tensor** results, size_t result_count,
                                                  const char* const* options) {
  return reporting([&] {
    const size_t outputs = value_of(session).outputs().size();
    if (result_count == 0 || (output_names == nullptr && result_count != outputs))
      fail<InputError>("there is room for {} results, but the model gives {}", result_count,
                       outputs);
    const std::span places = required(results, result_count, "the place for the results");
    RunOptions chosen = run_options(options);
    for (size_t i = 0; output_names != nullptr && i < result_count; ++i)
      chosen.output_names.emplace_back(required(output_names[i], "an output's name"));

    auto handles = map_to_vector(
        session->value.run(to_feeds(feeds, feed_count), chosen),
        [](const Tensor& result) { return std::make_unique<onnxfuse_tensor>(result); });
    std::ranges::transform(handles, places.begin(), [](auto& handle) { return handle.release(); });
  });
}

ONNXFUSE_API onnxfuse_error* onnxfuse_session_synchronize(const onnxfuse_session* session) {
  return reporting([&] { value_of(session).synchronize(); });
}

ONNXFUSE_API void onnxfuse_session_free(onnxfuse_session* session) { delete session; }

}  // extern "C"
}  // namespace onnxfuse::c_api
