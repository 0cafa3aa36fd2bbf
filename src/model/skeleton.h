#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/weight.h"
#include "platform/mutex.h"

namespace onnxfuse::proto {
class ModelProto;
class TensorProto;
}  // namespace onnxfuse::proto

namespace onnxfuse::model {

/// A model's message after its tensors' data has moved into weights. From it the model can be saved
/// again, although nobody keeps a second copy of that data.
struct Skeleton {
  std::shared_ptr<proto::ModelProto> message;
  std::vector<std::pair<proto::TensorProto*, WeightPtr>> tensors;
  Mutex mutex;
};

std::string serialize(Skeleton& skeleton);

}  // namespace onnxfuse::model
