#include "onnxfuse/generator.h"

#include "c_api/boundary.h"

struct onnxfuse_generator {
  onnxfuse::Generator value;
};

struct onnxfuse_generation {
  onnxfuse::Generation value;
};

namespace onnxfuse::c_api {
namespace {

GeneratorOptions generator_options(const char* const* texts) {
  GeneratorOptions options;
  for_each_option(texts, [&](const TextOption& option) {
    if (option.name == "max_length") {
      options.max_length = option.positive<int64_t>();
    } else if (option.name == "max_batch") {
      options.max_batch = option.positive<int64_t>();
    } else if (option.name == "kept_caches") {
      options.kept_caches = option.number<int64_t>("an integer");
    } else if (!set_device_or_session_option(options.session, option)) {
      option.refuse_name(
          fmt::format("max_length, max_batch, kept_caches, device, {}", kSessionOptionNames));
    }
  });
  return options;
}

std::vector<int64_t> tokens_in(const TextOption& list) {
  std::vector<int64_t> tokens;
  for (std::string_view rest = list.value; !rest.empty();) {
    const std::string_view first = rest.substr(0, rest.find(','));
    tokens.push_back(TextOption{list.kind, list.name, first}.number<int64_t>(
        "integers with commas between them"));
    rest.remove_prefix(std::min(first.size() + 1, rest.size()));
  }
  return tokens;
}

GenerateOptions generate_options(const char* const* texts) {
  GenerateOptions options;
  for_each_option(texts, [&](const TextOption& option) {
    if (option.name == "temperature") {
      options.temperature = option.number<double>();
    } else if (option.name == "top_k") {
      options.top_k = option.positive<int64_t>();
    } else if (option.name == "top_p") {
      options.top_p = option.number<double>();
    } else if (option.name == "seed") {
      options.seed = option.number<uint64_t>("an integer that is not negative");
    } else if (option.name == "stop") {
      options.stop = tokens_in(option);
    } else {
      option.refuse_name("temperature, top_k, top_p, seed and stop");
    }
  });
  return options;
}

}  // namespace

extern "C" {

ONNXFUSE_API onnxfuse_error* onnxfuse_generator_open(const char* path, const char* const* options,
                                                     onnxfuse_generator** generator) {
  return create(generator,
                [&] { return Generator(required(path, "the path"), generator_options(options)); });
}

ONNXFUSE_API onnxfuse_error* onnxfuse_generator_generate(
    const onnxfuse_generator* generator, const int64_t* prompt, size_t prompt_length,
    int64_t max_new_tokens, const onnxfuse_feed* encoder_feeds, size_t feed_count,
    const char* const* options, onnxfuse_generation** generation) {
  return create(generation, [&] {
    GenerateOptions chosen = generate_options(options);
    chosen.encoder_inputs = to_feeds(encoder_feeds, feed_count);
    const std::span tokens = required(prompt, prompt_length, "the prompt");
    return required(generator, "the generator")
        ->value.generate({tokens.begin(), tokens.end()}, max_new_tokens, chosen);
  });
}

ONNXFUSE_API void onnxfuse_generator_free(onnxfuse_generator* generator) { delete generator; }

ONNXFUSE_API onnxfuse_error* onnxfuse_generation_next(onnxfuse_generation* generation,
                                                      int64_t* token) {
  return reporting([&] {
    required(token, "the place for the token");
    *token = required(generation, "the generation")->value.next().value_or(-1);
  });
}

ONNXFUSE_API void onnxfuse_generation_free(onnxfuse_generation* generation) { delete generation; }

}  // extern "C"
}  // namespace onnxfuse::c_api
