#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "onnxfuse/session.h"

namespace onnxfuse {

struct GeneratorOptions {
  Options session;
  /// The most tokens in a prompt and its answer together. By default, what the model allows.
  std::optional<int64_t> max_length;
  /// How many requests are served at once. The rest wait.
  int64_t max_batch = 16;
  /// How many caches of ended requests are kept, for prompts that begin as they did.
  int64_t kept_caches = 4;
};

struct GenerateOptions {
  /// Zero takes the likeliest token.
  double temperature = 0;
  /// Draw only from the likeliest tokens: this many, and then the fewest that have this
  /// probability.
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<uint64_t> seed;
  /// Tokens that end the answer, and are its last. By default, the model's own.
  std::optional<std::vector<int64_t>> stop;
  /// For an encoder-decoder, which then takes the prompt as the start of its answer.
  Feeds encoder_inputs;
};

struct ONNXFUSE_API GeneratorStats {
  int64_t steps = 0;  ///< Runs that chose a token for each of their requests.
  int64_t generated_tokens = 0;
  int64_t prompt_chunks = 0;
  int64_t reused_tokens = 0;  ///< Of prompts, found in a kept cache.
  int64_t largest_batch = 0;
  int64_t in_place_updates = 0;  ///< As for a `State`.
  Stats session;

  /// All of the above, by name.
  std::vector<std::pair<const char*, int64_t>> fields() const;
};

/// One answer, as it is made. Destroying it cancels the rest.
class ONNXFUSE_API Generation {
 public:
  Generation(Generation&&) noexcept;
  Generation& operator=(Generation&&) noexcept;
  ~Generation();

  /// Nothing once the answer has ended. `poll` is called between steps, and may throw.
  std::optional<int64_t> next(const std::function<void()>& poll = {});
  void cancel();

 private:
  friend class Generator;
  class Impl;
  explicit Generation(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

/// A language model that continues sequences of tokens. Any number of threads may use it at once,
/// and their requests run as one batch.
class ONNXFUSE_API Generator {
 public:
  /// From a folder that Optimum or onnxruntime-genai wrote, or from the file of a decoder.
  explicit Generator(const std::filesystem::path& model, const GeneratorOptions& options = {});

  Generation generate(std::vector<int64_t> prompt, int64_t max_new_tokens,
                      const GenerateOptions& options = {}) const;

  Device device() const;
  const std::vector<int64_t>& end_tokens() const;
  std::optional<int64_t> max_length() const;
  /// None unless the model has an encoder.
  std::vector<ValueInfo> encoder_inputs() const;
  GeneratorStats stats() const;

 private:
  friend class Generation;
  class Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace onnxfuse
