#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "onnxfuse/onnxfuse.h"

namespace onnxfuse::python {
namespace {

// The class of the same name in onnxfuse/errors.py.
const char* class_of(const Error& error) {
  if (dynamic_cast<const UnsupportedError*>(&error) != nullptr) return "UnsupportedError";
  if (dynamic_cast<const ModelError*>(&error) != nullptr) return "ModelError";
  if (dynamic_cast<const InputError*>(&error) != nullptr) return "InputError";
  if (dynamic_cast<const DeadlineError*>(&error) != nullptr) return "DeadlineError";
  if (dynamic_cast<const CancelledError*>(&error) != nullptr) return "CancelledError";
  if (dynamic_cast<const QueueFullError*>(&error) != nullptr) return "QueueFullError";
  if (dynamic_cast<const OutOfMemoryError*>(&error) != nullptr) return "OutOfMemoryError";
  return dynamic_cast<const DeviceError*>(&error) != nullptr ? "DeviceError" : "Error";
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyErr_Format(nb::module_::import_("onnxfuse.errors").attr(class_of(error)).ptr(), "%s",
                 error.what());
  }
}

}  // namespace
}  // namespace onnxfuse::python

NB_MODULE(_native, module) {
  using namespace onnxfuse;
  namespace nb = nanobind;
  // Sessions that live until the interpreter exits are no leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(python::translate);
  python::import_numpy_api();
  python::bind_reports(module);
  python::bind_tensor(module);
  python::bind_session(module);
  python::bind_state(module);
  python::bind_generator(module);
  python::bind_batcher(module);
  module.def("version", version);
  module.def("devices", devices);
  module.def("libraries", libraries);
  module.def("operators", operators);
  module.def("implementations", implementations);
  module.def("get_ep_name", [] { return kProviderName; });
  module.def("check_provider_option", check_provider_option);
  module.def("get_library_path",
             [] { return nb::steal(PyUnicode_DecodeFSDefault(provider_library_path().c_str())); });
  module.def("get_ep_stats", [] {
    const ProviderStats stats = provider_stats();
    nb::dict counts;
    counts["runs"] = stats.runs;
    counts["groups_held"] = stats.groups_held;
    counts["nodes_held"] = stats.nodes_held;
    counts["graph_replays"] = stats.graph_replays;
    return counts;
  });
  module.def("check_cuda_source",
             nb::overload_cast<const std::string&, std::string_view>(check_cuda_source),
             nb::arg("source"), nb::arg("architecture") = "sm_90",
             nb::call_guard<nb::gil_scoped_release>());
}
