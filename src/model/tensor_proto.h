#pragma once

#include <onnx-ml.pb.h>

#include "core/weight.h"
#include "model/external_data.h"

namespace onnxfuse::model {

/// Takes the data out of `proto`. Throws `UnsupportedError` for a type that onnxfuse lacks.
WeightPtr take_weight(proto::TensorProto& proto, ExternalData& external);
WeightPtr take_weight(proto::SparseTensorProto& proto, ExternalData& external);

proto::TensorProto to_proto(const Tensor& dense);

}  // namespace onnxfuse::model
