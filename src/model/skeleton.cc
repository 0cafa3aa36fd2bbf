#include "model/skeleton.h"

#include "core/fail.h"
#include "model/tensor_proto.h"

namespace onnxfuse::model {

std::string serialize(Skeleton& skeleton) {
  const std::scoped_lock lock(skeleton.mutex);
  for (const auto& [message, weight] : skeleton.tensors)
    message->set_raw_data(std::move(*to_proto(weight->tensor()).mutable_raw_data()));
  std::string bytes;
  const bool fits = skeleton.message->SerializeToString(&bytes);
  for (const auto& [message, weight] : skeleton.tensors) drop_data(*message);
  if (!fits) fail<ModelError>("the model is past protobuf's limit of 2 GB; load it from a file");
  return bytes;
}

}  // namespace onnxfuse::model
