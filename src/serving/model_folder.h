// The files of a published language model, and what its configuration says.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

namespace onnxfuse::serving {

struct ModelFolder {
  /// From the folder, or from one decoder in it.
  explicit ModelFolder(const std::filesystem::path& given);

  std::filesystem::path decoder;
  /// Where that one only continues a cache, the decoder that starts it.
  std::optional<std::filesystem::path> first_decoder;
  std::optional<std::filesystem::path> encoder;

  std::vector<int64_t> end_tokens;
  std::optional<int64_t> start_token;  // Of an encoder-decoder's answer.
  std::vector<int64_t> suppressed_tokens;
  std::vector<int64_t> suppressed_first_tokens;
  std::optional<int64_t> max_length;
  std::optional<int64_t> vocabulary;
  std::optional<int64_t> head_size;
};

}  // namespace onnxfuse::serving
