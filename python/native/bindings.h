#pragma once

#include <nanobind/nanobind.h>

namespace onnxfuse::python {

void bind_reports(nanobind::module_& module);
void bind_tensor(nanobind::module_& module);
void bind_session(nanobind::module_& module);
void bind_state(nanobind::module_& module);
void bind_generator(nanobind::module_& module);
void bind_batcher(nanobind::module_& module);

}  // namespace onnxfuse::python
