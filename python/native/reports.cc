#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "onnxfuse/onnxfuse.h"

namespace onnxfuse::python {
namespace {

// As ONNX Runtime spells it.
std::string type_string(const ValueInfo& info) {
  std::string element(name_of(info.dtype));
  std::erase(element, '_');
  if (info.dtype == DType::Float32) element = "float";
  if (info.dtype == DType::Float64) element = "double";
  if (info.dtype == DType::Float4E2M1) element = "float4e2m1";
  if (info.dtype == DType::Float6E2M3) element = "float6e2m3";
  if (info.dtype == DType::Float6E3M2) element = "float6e3m2";
  if (info.dtype == DType::Float8E8M0) element = "float8e8m0";
  std::string type = fmt::format("tensor({})", element);
  if (info.is_sequence) type = fmt::format("seq({})", type);
  return info.is_optional ? fmt::format("optional({})", type) : type;
}

nb::object shape_list(const ValueInfo& info) {
  if (!info.shape) return nb::none();
  nb::list axes;
  for (const auto& [size, name] : *info.shape)
    axes.append(size || name.empty() ? nb::cast(size) : nb::cast(name));
  return axes;
}

nb::dict type_variables(const OperatorInfo& info) {
  nb::dict variables;
  for (const auto& [name, types] : info.type_variables) {
    nb::list dtypes;
    for (const DType type : types) dtypes.append(numpy_dtype(type));
    variables[name.c_str()] = dtypes;
  }
  return variables;
}

}  // namespace

void bind_reports(nb::module_& module) {
  nb::class_<ValueInfo>(module, "ValueInfo")
      .def_ro("name", &ValueInfo::name)
      .def_prop_ro("type", type_string)
      .def_prop_ro("shape", shape_list)
      .def_prop_ro("dtype", [](const ValueInfo& info) { return numpy_dtype(info.dtype); })
      .def("__repr__", [](const ValueInfo& info) {
        return nb::str("ValueInfo(name={!r}, type={!r}, shape={})")
            .format(info.name, type_string(info), shape_list(info));
      });

  nb::class_<Component>(module, "Component")
      .def_ro("name", &Component::name)
      .def_ro("available", &Component::available)
      .def_ro("detail", &Component::detail)
      .def("__repr__",
           [](const Component& component) { return component.name + ": " + component.detail; });

  nb::class_<StepReport>(module, "StepReport")
      .def_ro("kind", &StepReport::kind)
      .def_ro("schedule", &StepReport::schedule)
      .def_ro("nodes", &StepReport::nodes)
      .def_ro("sources", &StepReport::sources)
      .def_ro("bytes", &StepReport::bytes)
      .def_ro("operations", &StepReport::operations)
      .def_ro("implementations", &StepReport::implementations)
      .def_ro("notes", &StepReport::notes)
      .def_ro("factors", &StepReport::factors);

  nb::class_<TimedStep, StepReport>(module, "TimedStep")
      .def_ro("calls", &TimedStep::calls)
      .def_ro("seconds", &TimedStep::seconds)
      .def_prop_ro("roofline_share", &TimedStep::roofline_share);

  nb::class_<Profile>(module, "Profile")
      .def_ro("device", &Profile::device)
      .def_ro("bytes_per_second", &Profile::bytes_per_second)
      .def_ro("operations_per_second", &Profile::operations_per_second)
      .def_prop_ro("steps", &Profile::worst_first)
      .def_prop_ro("seconds", &Profile::seconds)
      .def("trace", &Profile::trace)
      .def("html", &Profile::html)
      .def("__str__", &Profile::text);

  nb::class_<StageReport>(module, "StageReport")
      .def_ro("steps", &StageReport::steps)
      .def_ro("arena_bytes", &StageReport::arena_bytes)
      .def_ro("guards", &StageReport::guards)
      .def_ro("ending", &StageReport::ending);

  nb::class_<Explanation>(module, "Explanation")
      .def_ro("nodes", &Explanation::nodes)
      .def_ro("stages", &Explanation::stages)
      .def_prop_ro("steps", &Explanation::steps)
      .def("__str__", [](const Explanation& explanation) { return explanation.text(); });

  nb::class_<Listing>(module, "Listing")
      .def_ro("stage", &Listing::stage)
      .def_ro("loop_depth", &Listing::loop_depth)
      .def_ro("after", &Listing::after)
      .def_ro("text", &Listing::text);

  nb::class_<ImplementationInfo>(module, "ImplementationInfo")
      .def_ro("device", &ImplementationInfo::device)
      .def_ro("kind", &ImplementationInfo::kind)
      .def_ro("name", &ImplementationInfo::name)
      .def_ro("summary", &ImplementationInfo::summary)
      .def_ro("available", &ImplementationInfo::available);

  nb::class_<OperatorInfo>(module, "OperatorInfo")
      .def_ro("domain", &OperatorInfo::domain)
      .def_ro("name", &OperatorInfo::name)
      .def_ro("first_opset", &OperatorInfo::first_opset)
      .def_ro("last_opset", &OperatorInfo::last_opset)
      .def_ro("signature", &OperatorInfo::signature)
      .def_ro("attributes", &OperatorInfo::attributes)
      .def_prop_ro("types", type_variables);
}

}  // namespace onnxfuse::python
