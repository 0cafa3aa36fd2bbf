#include "feeds.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <cmath>

namespace onnxfuse::python {
namespace {

void warn(const std::string& message) {
  const nb::gil_scoped_acquire gil;
  if (PyErr_WarnEx(PyExc_RuntimeWarning, message.c_str(), 2) < 0) throw nb::python_error();
}

void log_message(LogLevel level, const std::string& message) {
  if (!nb::is_alive()) return;
  const nb::gil_scoped_acquire gil;
  const nb::object logger = nb::module_::import_("logging").attr("getLogger")("onnxfuse");
  logger.attr(level == LogLevel::Warning ? "warning" : "info")("%s", message);
}

std::optional<DType> parse_type(const std::string& option, const std::optional<std::string>& name,
                                const std::string& choices) {
  if (!name) return std::nullopt;
  const auto type = std::ranges::find(all_dtypes(), *name, name_of);
  if (type == all_dtypes().end())
    throw InputError(option + " is \"" + *name + "\"; use " + choices);
  return *type;
}

Value to_value(const std::vector<ValueInfo>& inputs, nb::handle object, const Usage& usage) {
  if (object.is_none()) return {};
  if (!PyList_Check(object.ptr()) && !PyTuple_Check(object.ptr()) && !PyLong_Check(object.ptr()) &&
      !PyFloat_CheckExact(object.ptr())) {
    return to_tensor(object, usage);
  }
  const auto info = std::ranges::find(inputs, usage.name, &ValueInfo::name);
  const bool is_known = info != inputs.end();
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

}  // namespace

void check_signals() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() < 0) throw nb::python_error();
}

std::optional<Deadline> to_deadline(nb::handle timeout) {
  constexpr double kForever = 1e9;  // Any more would overflow the clock.
  if (timeout.is_none()) return std::nullopt;
  double seconds = 0;
  if (!nb::try_cast(timeout, seconds) || std::isnan(seconds)) {
    throw InputError(std::string("timeout is ") + nb::repr(timeout).c_str() +
                     "; give a number of seconds, or None");
  }
  const std::chrono::duration<double> wait(std::clamp(seconds, 0.0, kForever));
  return Deadline::clock::now() + std::chrono::duration_cast<Deadline::duration>(wait);
}

Options to_options(std::string device, int threads, bool tf32,
                   const std::optional<std::string>& precision,
                   const std::optional<std::string>& weights) {
  return {std::move(device),
          threads,
          tf32,
          parse_type("precision", precision, "float16 or bfloat16"),
          warn,
          parse_type("weights", weights, "int8 or int4"),
          log_message};
}

Tensor to_tensor(nb::handle object, const Usage& usage) {
  if (std::optional<Tensor> tensor = from_numpy(object, usage)) return std::move(*tensor);
  return nb::isinstance<Tensor>(object) ? nb::cast<Tensor>(object) : from_dlpack(object, usage);
}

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

ValueFeeds to_feeds(const std::vector<ValueInfo>& inputs, Device device, const nb::dict& arrays,
                    std::optional<Stream> stream) {
  ValueFeeds feeds;
  for (const auto [key, object] : arrays) {
    const std::string name = to_name(key);
    feeds.emplace(name, to_value(inputs, object, {"input", name, false, stream, device}));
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

std::vector<std::string> to_output_names(nb::handle names) {
  if (names.is_none()) return {};
  if (!PyList_Check(names.ptr()) && !PyTuple_Check(names.ptr()))
    throw InputError("output_names must be a list of names, or None for all");
  std::vector<std::string> strings;
  for (const nb::handle name : names) strings.push_back(to_name(name));
  return strings;
}

Feeds to_tensor_feeds(const std::vector<ValueInfo>& inputs, Device device, const nb::dict& arrays,
                      std::optional<Stream> stream) {
  Feeds feeds;
  for (auto& [name, value] : to_feeds(inputs, device, arrays, stream)) {
    if (!std::holds_alternative<Tensor>(value)) Usage{"input", name}.refuse("must be an array");
    feeds.emplace(name, std::get<Tensor>(std::move(value)));
  }
  return feeds;
}

}  // namespace onnxfuse::python
