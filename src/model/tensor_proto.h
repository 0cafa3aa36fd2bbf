#pragma once

#include <onnx-ml.pb.h>

#include "core/weight.h"
#include "model/external_data.h"

namespace onnxfuse::model {

/// Takes the data out of messages. Throws `UnsupportedError` for a type that onnxfuse lacks.
class WeightReader {
 public:
  /// `file` is where the messages came from, if from one.
  explicit WeightReader(std::optional<std::filesystem::path> file) : external_(std::move(file)) {}

  WeightPtr take(proto::TensorProto& proto);
  WeightPtr take(proto::SparseTensorProto& proto);

  /// Each message so far, with what was in it.
  std::vector<std::pair<proto::TensorProto*, WeightPtr>> taken;

 private:
  ExternalData external_;
};

/// Frees the elements, in whichever field they are.
void drop_data(proto::TensorProto& proto);

proto::TensorProto to_proto(const Tensor& dense);

}  // namespace onnxfuse::model
