#include "runtime/session/implementations.h"

#include <cstdlib>
#include <sstream>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "core/fail.h"

namespace onnxfuse::runtime {

std::vector<ImplementationInfo> list_implementations() {
  std::vector<ImplementationInfo> rows;
  const auto add = [&](const char* device, const std::vector<compiler::Implementation>& table) {
    for (const compiler::Implementation& row : table) {
      rows.push_back({device, std::string(name_of(row.kind)), std::string(row.name),
                      std::string(row.summary), row.is_available});
    }
  };
  add("cpu", rules_of(backend::cpu::make_backend({.threads = 1})->table()));
  add("cuda", backend::cuda::implementations());
  return rows;
}

std::vector<std::string> forced_implementations() {
  const char* list = std::getenv("ONNXFUSE_IMPLEMENTATIONS");
  if (list == nullptr) return {};
  std::vector<std::string> known;
  for (const ImplementationInfo& row : list_implementations()) intern(known, row.name);
  std::vector<std::string> names;
  std::istringstream stream(list);
  for (std::string name; std::getline(stream, name, ',');) {
    if (!contains(known, name))
      fail<InputError>("ONNXFUSE_IMPLEMENTATIONS names {}; use any of {}", quote(name),
                       join(known, ", "));
    names.push_back(name);
  }
  return names;
}

}  // namespace onnxfuse::runtime
