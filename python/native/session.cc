#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "bindings.h"
#include "onnxfuse/onnxfuse.h"

namespace onnxfuse::python {
namespace {

using namespace nb::literals;

void warn(const std::string& message) {
  const nb::gil_scoped_acquire gil;
  if (PyErr_WarnEx(PyExc_RuntimeWarning, message.c_str(), 2) < 0) throw nb::python_error();
}

void check_signals() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() < 0) throw nb::python_error();
}

std::optional<DType> parse_type(const std::string& option, const std::optional<std::string>& name,
                                const std::string& choices) {
  if (!name) return std::nullopt;
  const auto type = std::ranges::find(all_dtypes(), *name, name_of);
  if (type == all_dtypes().end())
    throw InputError(option + " is \"" + *name + "\"; use " + choices);
  return *type;
}

void construct_session(Session* self, nb::handle model, std::string device, int threads, bool tf32,
                       const std::optional<std::string>& precision,
                       const std::optional<std::string>& weights) {
  const Options options{std::move(device),
                        threads,
                        tf32,
                        parse_type("precision", precision, "float16 or bfloat16"),
                        warn,
                        parse_type("weights", weights, "int8 or int4")};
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

Tensor to_tensor(nb::handle object, const Usage& usage) {
  if (std::optional<Tensor> tensor = from_numpy(object, usage)) return std::move(*tensor);
  return nb::isinstance<Tensor>(object) ? nb::cast<Tensor>(object) : from_dlpack(object, usage);
}

Value to_value(const Session& session, nb::handle object, const Usage& usage) {
  if (object.is_none()) return {};
  if (!PyList_Check(object.ptr()) && !PyTuple_Check(object.ptr()) && !PyLong_Check(object.ptr()) &&
      !PyFloat_CheckExact(object.ptr())) {
    return to_tensor(object, usage);
  }
  const auto info = std::ranges::find(session.inputs(), usage.name, &ValueInfo::name);
  const bool is_known = info != session.inputs().end();
  if (is_known && info->is_sequence && nb::isinstance<nb::sequence>(object)) {
    Sequence tensors;
    for (const nb::handle element : object) tensors.push_back(to_tensor(element, usage));
    return tensors;
  }
  // Plain numbers and lists of them take the type that the model declares.
  try {
    const nb::object array = nb::module_::import_("numpy").attr("asarray")(
        object, is_known ? numpy_dtype(info->dtype) : nb::none());
    return *from_numpy(array, {usage.role, usage.name, false, Stream{}});
  } catch (const nb::python_error& error) {
    usage.refuse(std::string("cannot be made an array: ") + nb::str(error.value()).c_str());
  }
}

// A copy, which keeps each array alive even if another thread changes the caller's own.
nb::dict by_name(nb::handle mapping, const char* what) {
  nb::dict copy;
  if (!nb::hasattr(mapping, "keys") || PyDict_Update(copy.ptr(), mapping.ptr()) < 0) {
    PyErr_Clear();
    throw InputError(std::string(what) + " must be a dict from names to arrays");
  }
  return copy;
}

std::string to_name(nb::handle name) {
  if (!nb::isinstance<nb::str>(name))
    throw InputError(std::string("the name ") + nb::repr(name).c_str() + " is not a string");
  return nb::cast<std::string>(name);
}

std::optional<Stream> consuming_stream(const Session& session, std::optional<Stream> chosen) {
  if (session.device().is_cpu()) return std::nullopt;
  return chosen.value_or(session.stream());
}

ValueFeeds to_feeds(const Session& session, const nb::dict& arrays, std::optional<Stream> stream) {
  ValueFeeds feeds;
  for (const auto [key, object] : arrays) {
    const std::string name = to_name(key);
    feeds.emplace(name,
                  to_value(session, object, {"input", name, false, stream, session.device()}));
  }
  return feeds;
}

nb::object to_object(Tensor& tensor) {
  return tensor.device().is_cpu() ? to_numpy(std::move(tensor)) : nb::cast(std::move(tensor));
}

nb::object to_object(Value& value) {
  if (auto* tensor = std::get_if<Tensor>(&value)) return to_object(*tensor);
  auto* sequence = std::get_if<Sequence>(&value);
  if (sequence == nullptr) return nb::none();
  nb::list tensors;
  for (Tensor& tensor : *sequence) tensors.append(to_object(tensor));
  return tensors;
}

nb::list run(const Session& session, nb::handle output_names, nb::handle input_feed,
             nb::handle /*run_options*/, nb::handle stream, nb::handle outputs) {
  RunOptions options{.poll = check_signals};
  if (!output_names.is_none()) {
    if (!PyList_Check(output_names.ptr()) && !PyTuple_Check(output_names.ptr())) {
      throw InputError("output_names must be a list of names, or None for all");
    }
    for (const nb::handle name : output_names) options.output_names.push_back(to_name(name));
  }
  if (!stream.is_none()) options.stream = to_stream(stream);
  const std::optional<Stream> consumer = consuming_stream(session, options.stream);
  const nb::dict arrays = by_name(input_feed, "input_feed");
  const ValueFeeds feeds = to_feeds(session, arrays, consumer);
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

Explanation explain(const Session& session, nb::handle input_feed,
                    const std::optional<std::string>& device) {
  const nb::dict arrays = by_name(input_feed, "input_feed");
  const ValueFeeds feeds = to_feeds(session, arrays, consuming_stream(session, std::nullopt));
  const nb::gil_scoped_release unlocked;
  return session.explain(feeds, device.value_or(""));
}

std::vector<Listing> explain_ir(const Session& session, nb::handle input_feed,
                                const std::optional<std::string>& device,
                                const std::optional<std::string>& after) {
  const nb::dict arrays = by_name(input_feed, "input_feed");
  const ValueFeeds feeds = to_feeds(session, arrays, consuming_stream(session, std::nullopt));
  const nb::gil_scoped_release unlocked;
  return session.explain_ir(feeds, device.value_or(""), after.value_or(""));
}

Profile profile(const Session& session, nb::handle input_feed) {
  const nb::dict arrays = by_name(input_feed, "input_feed");
  const ValueFeeds feeds = to_feeds(session, arrays, consuming_stream(session, std::nullopt));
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

nb::dict stats(const Session& session) {
  nb::dict counts;
  for (const auto& [name, count] : session.stats().fields()) counts[name] = count;
  return counts;
}

}  // namespace

void bind_session(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Session>(module, "Session")
      .def("__init__", construct_session, "model"_a, "device"_a, "threads"_a, "tf32"_a,
           "precision"_a.none(), "weights"_a = nb::none())
      .def("run", run, "output_names"_a.none(), "input_feed"_a.none(), "run_options"_a = nb::none(),
           nb::kw_only(), "stream"_a = nb::none(), "outputs"_a = nb::none())
      .def("explain", explain, "input_feed"_a, "device"_a = nb::none())
      .def("explain_ir", explain_ir, "input_feed"_a, "device"_a = nb::none(),
           "after"_a = nb::none())
      .def("profile", profile, "input_feed"_a)
      .def("get_inputs", &Session::inputs)
      .def("get_outputs", &Session::outputs)
      .def("get_overridable_initializers", &Session::overridable_initializers)
      .def_prop_ro("device", [](const Session& session) { return session.device().name(); })
      .def("_to_bytes", to_bytes)
      .def("stats", stats)
      .def("synchronize", &Session::synchronize, Unlocked())
      .def("release_memory", &Session::release_memory, Unlocked());
}

}  // namespace onnxfuse::python
