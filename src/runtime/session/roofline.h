#pragma once

#include <map>

#include "model/graph.h"
#include "onnxfuse/session.h"

namespace onnxfuse::runtime {

/// A device's peak rates, measured by running one-node models on it.
class Roofline {
 public:
  Roofline(Options options, Device device);

  /// The best rate, of copying or of only reading, for data of this size or any larger. Smaller
  /// data may lie in a nearer cache.
  double bytes_per_second(int64_t working_set) const;

  /// Of a large matmul.
  double operations_per_second(DType type);

 private:
  /// The best time of a node whose first input is `operand`, and whose second may be a `weight`.
  double seconds_for(const std::string& op_type, const Tensor& operand,
                     const std::optional<Tensor>& weight = {}) const;

  Options options_;
  Device device_;
  std::map<int64_t, double> bandwidths_;  // By working set.
  std::map<DType, double> rates_;
};

}  // namespace onnxfuse::runtime
