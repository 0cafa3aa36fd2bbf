#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "feeds.h"

namespace onnxfuse::python {
namespace {

using namespace nb::literals;

void construct_session(Session* self, nb::handle model, std::string device, int threads, bool tf32,
                       const std::optional<std::string>& precision,
                       const std::optional<std::string>& weights,
                       std::optional<int64_t> memory_limit,
                       const std::optional<std::string>& skip_padding) {
  Options options = to_options(std::move(device), threads, tf32, precision, weights);
  options.memory_limit = memory_limit;
  options.skip_padding = skip_padding.value_or("");
  if (nb::isinstance<nb::bytes>(model)) {
    const auto bytes = nb::borrow<nb::bytes>(model);
    const std::span content(static_cast<const std::byte*>(bytes.data()), bytes.size());
    const nb::gil_scoped_release unlocked;
    new (self) Session(Session::from_bytes(content, options));
  } else {
    const auto path = nb::cast<std::filesystem::path>(model);
    const nb::gil_scoped_release unlocked;
    new (self) Session(path, options);
  }
}

ValueFeeds feeds_of(const Session& session, const nb::dict& arrays,
                    std::optional<Stream> stream = {}) {
  return to_feeds(session.inputs(), session.device(), arrays, consuming_stream(session, stream));
}

// Any object with this attribute will do, such as ONNX Runtime's own.
void check_terminate(nb::handle run_options) {
  const nb::gil_scoped_acquire gil;
  if (nb::bool_(nb::getattr(run_options, "terminate", nb::none())))
    throw CancelledError("the run was cancelled, for run_options.terminate is set");
}

nb::list run(const Session& session, nb::handle output_names, nb::handle input_feed,
             nb::handle run_options, nb::handle stream, nb::handle outputs, nb::handle timeout) {
  RunOptions options{.output_names = to_output_names(output_names),
                     .poll = check_signals,
                     .deadline = to_deadline(timeout)};
  if (!run_options.is_none()) {
    check_terminate(run_options);
    options.poll = [run_options] {
      check_signals();
      check_terminate(run_options);
    };
  }
  if (!stream.is_none()) options.stream = to_stream(stream);
  const std::optional<Stream> consumer = consuming_stream(session, options.stream);
  const nb::dict arrays = by_name(input_feed, "input_feed");
  const ValueFeeds feeds = feeds_of(session, arrays, options.stream);
  const nb::dict given = outputs.is_none() ? nb::dict() : by_name(outputs, "outputs");
  for (const auto [key, object] : given) {
    const std::string name = to_name(key);
    options.outputs.emplace(name,
                            to_tensor(object, {"output", name, true, consumer, session.device()}));
  }

  std::vector<Value> values = [&] {
    const nb::gil_scoped_release unlocked;
    return session.run_values(feeds, options);
  }();
  nb::list results;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string& name =
        options.output_names.empty() ? session.outputs()[i].name : options.output_names[i];
    results.append(options.outputs.contains(name) ? given[nb::cast(name)] : to_object(values[i]));
  }
  return results;
}

void warm(const Session& session, const AxisSizes& sizes, nb::handle input_feed,
          nb::handle output_names) {
  const nb::dict arrays = by_name(input_feed, "input_feed");
  const Feeds feeds =
      to_tensor_feeds(session.inputs(), session.device(), arrays, consuming_stream(session, {}));
  const RunOptions options{.output_names = to_output_names(output_names), .poll = check_signals};
  const nb::gil_scoped_release unlocked;
  session.warm(sizes, feeds, options);
}

Explanation explain(const Session& session, nb::handle input_feed,
                    const std::optional<std::string>& device) {
  const nb::dict arrays = by_name(input_feed, "input_feed");
  const ValueFeeds feeds = feeds_of(session, arrays);
  const nb::gil_scoped_release unlocked;
  return session.explain(feeds, device.value_or(""));
}

std::vector<Listing> explain_ir(const Session& session, nb::handle input_feed,
                                const std::optional<std::string>& device,
                                const std::optional<std::string>& after) {
  const nb::dict arrays = by_name(input_feed, "input_feed");
  const ValueFeeds feeds = feeds_of(session, arrays);
  const nb::gil_scoped_release unlocked;
  return session.explain_ir(feeds, device.value_or(""), after.value_or(""));
}

Profile profile(const Session& session, nb::handle input_feed) {
  const nb::dict arrays = by_name(input_feed, "input_feed");
  const ValueFeeds feeds = feeds_of(session, arrays);
  const nb::gil_scoped_release unlocked;
  return session.profile(feeds, check_signals);
}

nb::bytes to_bytes(const Session& session) {
  const std::string model = [&] {
    const nb::gil_scoped_release unlocked;
    return session.to_bytes();
  }();
  return nb::bytes(model.data(), model.size());
}

// A model's text need not be valid UTF-8.
nb::object to_text(const std::string& bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

nb::tuple metadata(const Session& session) {
  const ModelMetadata& model = session.metadata();
  const nb::dict custom;
  for (const auto& [key, value] : model.custom_metadata_map) custom[to_text(key)] = to_text(value);
  return nb::make_tuple(to_text(model.producer_name), to_text(model.graph_name),
                        to_text(model.domain), to_text(model.description),
                        to_text(model.graph_description), model.version, custom);
}

}  // namespace

void bind_session(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Session>(module, "Session")
      .def("__init__", construct_session, "model"_a, "device"_a, "threads"_a, "tf32"_a,
           "precision"_a.none(), "weights"_a = nb::none(), "memory_limit"_a = nb::none(),
           "skip_padding"_a = nb::none())
      .def("run", run, "output_names"_a.none(), "input_feed"_a.none(), "run_options"_a = nb::none(),
           nb::kw_only(), "stream"_a = nb::none(), "outputs"_a = nb::none(),
           "timeout"_a = nb::none())
      .def("_warm", warm, "sizes"_a, "input_feed"_a, "output_names"_a.none())
      .def("explain", explain, "input_feed"_a, "device"_a = nb::none())
      .def("explain_ir", explain_ir, "input_feed"_a, "device"_a = nb::none(),
           "after"_a = nb::none())
      .def("profile", profile, "input_feed"_a)
      .def("get_inputs", &Session::inputs)
      .def("get_outputs", &Session::outputs)
      .def("get_overridable_initializers", &Session::overridable_initializers)
      .def_prop_ro("device", [](const Session& session) { return session.device().name(); })
      .def("_metadata", metadata)
      .def("_to_bytes", to_bytes)
      .def("stats", [](const Session& session) { return to_counts(session.stats()); })
      .def("synchronize", &Session::synchronize, Unlocked())
      .def("release_memory", &Session::release_memory, Unlocked());
}

}  // namespace onnxfuse::python
