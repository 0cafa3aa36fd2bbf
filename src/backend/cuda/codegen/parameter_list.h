#pragma once

#include <string>
#include <variant>

#include "backend/cuda/runtime/arguments.h"

namespace onnxfuse::backend::cuda {

/// What code that is generated into a hand-written kernel is told at launch. The kernel declares it
/// with one macro, and passes it on to a struct with another.
class ParameterList {
 public:
  // Each of these gives the parameter's name.
  std::string pointer(const Access& access, bool is_written = false);
  std::string size(ir::Dim size);
  std::string divisor(ir::Dim size);

  /// A constant of a program, which is a literal unless it changes with the sizes.
  std::string constant(const Instruction& instruction);

  /// The first two begin with a comma, unless they are empty.
  std::string declarations() const;
  std::string names() const;
  std::string members() const;

  void add_arguments(Arguments& arguments, const Binder& binder) const;

 private:
  struct Parameter {
    std::string type;
    std::variant<const Access*, ir::Dim> source;
  };

  std::string add(Parameter parameter);

  std::vector<Parameter> parameters_;
};

}  // namespace onnxfuse::backend::cuda
