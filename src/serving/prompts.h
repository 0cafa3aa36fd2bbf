#pragma once

#include <memory>

#include "serving/decoder.h"
#include "serving/request.h"

namespace onnxfuse::serving {

/// Checks what a caller asks for, and fills in what it has left to the model.
std::shared_ptr<Request> make_request(const Decoder& decoder, const ModelFolder& folder,
                                      std::optional<int64_t> max_length,
                                      std::vector<int64_t> prompt, int64_t max_new_tokens,
                                      const GenerateOptions& options);

}  // namespace onnxfuse::serving
