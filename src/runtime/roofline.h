#pragma once

#include "onnxfuse/session.h"

namespace onnxfuse::runtime {

/// A device's peak rates, measured by running a large negation and a large matmul on it.
class Roofline {
 public:
  Roofline(Options options, Device device);

  double bytes_per_second() const;
  double operations_per_second(DType type);

 private:
  double seconds_for(const std::string& op_type, const Tensor& operand, int inputs) const;

  Options options_;
  Device device_;
  std::map<DType, double> rates_;
};

}  // namespace onnxfuse::runtime
