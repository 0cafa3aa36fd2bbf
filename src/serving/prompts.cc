#include "serving/prompts.h"

#include <algorithm>

#include "core/fail.h"
#include "core/storage.h"
#include "core/util.h"
#include "serving/step_inputs.h"

namespace onnxfuse::serving {
namespace {

void check_tokens(std::span<const int64_t> tokens, std::optional<int64_t> vocabulary) {
  if (tokens.empty()) fail<InputError>("the prompt is empty; give at least one token");
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= 0 && tokens[i] < vocabulary.value_or(INT64_MAX)) continue;
    fail<InputError>("token {} of the prompt is {}, which is not in the vocabulary{}", i, tokens[i],
                     vocabulary ? fmt::format(" of {} tokens", *vocabulary) : "");
  }
}

// Copies, for the encoder may run long after the call. One sequence may come without a batch's
// axis.
Feeds complete_encoder_inputs(const runtime::SessionCore& encoder, const Feeds& given) {
  Feeds feeds;
  for (const auto& [name, tensor] : given) {
    const ValueInfo& input = encoder.checker().input_info(name);
    Tensor copy = tensor.clone();
    if (input.shape && length(*input.shape) == copy.rank() + 1) {
      copy = Tensor::wrap(copy.dtype(), concatenated({1}, copy.shape()), copy.data(), copy.device(),
                          {}, Storage::owner_of(copy));
    }
    if (copy.size() == 0) fail<InputError>("the encoder's input {} is empty", quote(name));
    feeds.emplace(name, copy);
  }
  for (const ValueInfo& input : encoder.script().inputs) {
    if (input.name == "attention_mask" && feeds.contains("input_ids"))
      feeds.try_emplace(input.name, ones(input.dtype, feeds.at("input_ids").shape()));
  }
  const RunOptions options;
  encoder.checker().arguments(feeds, options);
  return feeds;
}

}  // namespace

std::shared_ptr<Request> make_request(const Decoder& decoder, const ModelFolder& folder,
                                      std::optional<int64_t> max_length,
                                      std::vector<int64_t> prompt, int64_t max_new_tokens,
                                      const GenerateOptions& options) {
  if (max_new_tokens < 0) fail<InputError>("max_new_tokens is {}; use 0 or more", max_new_tokens);
  Feeds encoder_inputs = options.encoder_inputs;
  if (const runtime::SessionCore* encoder = decoder.encoder()) {
    const bool reads_tokens =
        std::ranges::count(encoder->script().inputs, "input_ids", &ValueInfo::name) > 0;
    if (reads_tokens && !encoder_inputs.contains("input_ids")) {
      check_tokens(prompt, decoder.vocabulary());
      encoder_inputs.emplace("input_ids", Tensor::from(prompt, {std::ssize(prompt)}));
      prompt.clear();
    }
    if (prompt.empty() && folder.start_token) prompt = {*folder.start_token};
    encoder_inputs = complete_encoder_inputs(*encoder, encoder_inputs);
  } else if (!encoder_inputs.empty()) {
    fail<InputError>("{} is neither an option nor an input of an encoder, for the model has none",
                     quote(encoder_inputs.begin()->first));
  }
  check_tokens(prompt, decoder.vocabulary());
  const int64_t prompt_length = std::ssize(prompt);
  if (max_length && prompt_length >= *max_length) {
    fail<InputError>(
        "the prompt is too long: it has {} tokens, and with its answer may have at most {}",
        prompt_length, *max_length);
  }
  // A request cannot be moved, so it is made in its place.
  return std::shared_ptr<Request>(new Request{
      std::move(prompt), prompt_length, max_new_tokens, options.stop.value_or(folder.end_tokens),
      Sampling(options), std::move(encoder_inputs), max_new_tokens == 0});
}

}  // namespace onnxfuse::serving
