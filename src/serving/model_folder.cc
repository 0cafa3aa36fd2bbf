#include "serving/model_folder.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <regex>

#include "core/fail.h"

namespace onnxfuse::serving {
namespace {

namespace fs = std::filesystem;

// Python writes numbers that JSON lacks, as in Mamba's limits. None is a setting that we read.
nlohmann::json read_json(const fs::path& path) {
  static const std::regex kNotFinite(R"(-?\b(Infinity|NaN)\b)");
  std::ifstream file(path);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  return nlohmann::json::parse(std::regex_replace(text, kNotFinite, "null"));
}

/// The JSON files beside a model. A setting is taken from the first that has it.
class Configuration {
 public:
  explicit Configuration(const fs::path& folder) {
    for (const char* name : {"genai_config.json", "generation_config.json", "config.json"}) {
      const fs::path path = folder / name;
      if (!fs::exists(path)) continue;
      try {
        files_.emplace_back(path, read_json(path));
      } catch (const std::exception& error) {
        fail<ModelError>("{} cannot be read as JSON in UTF-8: {}", quote(path.string()),
                         printable(error.what()));
      }
    }
  }

  template <typename T>
  std::optional<T> find(std::initializer_list<const char*> pointers, std::string_view kind) const {
    for (const auto& [path, json] : files_) {
      for (const char* text : pointers) {
        const nlohmann::json::json_pointer pointer(text);
        if (!json.contains(pointer) || json[pointer].is_null()) continue;
        try {
          const nlohmann::json& value = json[pointer];
          const bool is_one_of_list = std::is_same_v<T, std::vector<int64_t>> && !value.is_array();
          return (is_one_of_list ? nlohmann::json::array({value}) : value).template get<T>();
        } catch (const nlohmann::json::type_error&) {
          fail<ModelError>("in {}, {} must be {}", quote(path.string()), pointer.back(), kind);
        }
      }
    }
    return std::nullopt;
  }

  std::optional<int64_t> number(std::initializer_list<const char*> pointers) const {
    return find<int64_t>(pointers, "a number");
  }
  std::vector<int64_t> tokens(std::initializer_list<const char*> pointers) const {
    return find<std::vector<int64_t>>(pointers, "a token's number, or a list of them")
        .value_or(std::vector<int64_t>());
  }

 private:
  std::vector<std::pair<fs::path, nlohmann::json>> files_;
};

// The hub keeps a model's exports in a folder of their own.
constexpr std::string_view kExports = "onnx";

fs::path root_of(const fs::path& given) {
  const fs::path folder = fs::is_directory(given) ? given : fs::absolute(given).parent_path();
  const bool is_bare =
      !fs::exists(folder / "config.json") && !fs::exists(folder / "genai_config.json");
  return is_bare && folder.filename() == kExports ? folder.parent_path() : folder;
}

fs::path find_decoder(const fs::path& given, const Configuration& configuration) {
  if (!fs::is_directory(given)) return given;
  if (const auto named =
          configuration.find<std::string>({"/model/decoder/filename"}, "a file's name"))
    return given / *named;
  std::vector<fs::path> others;
  for (const fs::path& folder : {given, given / kExports}) {
    if (!fs::is_directory(folder)) continue;
    for (const char* name : {"decoder_model_merged.onnx", "decoder_with_past_model.onnx",
                             "model.onnx", "decoder_model.onnx"}) {
      if (fs::exists(folder / name)) return folder / name;
    }
    for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
      if (file.path().extension() == ".onnx") others.push_back(file);
    }
  }
  if (others.empty())
    fail<ModelError>("the folder {} has no .onnx file; export the model first",
                     quote(given.string()));
  std::ranges::sort(others);
  if (others.size() > 1) {
    fail<ModelError>("the folder {} has several models; give the decoder's path, one of {}",
                     quote(given.string()), join(others, ", ", [](const fs::path& file) {
                       return quote(file.filename().string());
                     }));
  }
  return others[0];
}

// A quantised export adds the same ending, such as "_q4", to each of its files.
std::optional<fs::path> sibling_of(const fs::path& decoder,
                                   std::initializer_list<std::string_view> stems,
                                   const std::string& wanted) {
  const std::string name = decoder.filename().string();
  for (const std::string_view stem : stems) {
    if (!name.starts_with(stem)) continue;
    const fs::path sibling = decoder.parent_path() / (wanted + name.substr(stem.size()));
    if (fs::exists(sibling)) return sibling;
  }
  return std::nullopt;
}

}  // namespace

ModelFolder::ModelFolder(const fs::path& given) try {
  const Configuration configuration(root_of(given));
  decoder = find_decoder(given, configuration);
  first_decoder = sibling_of(decoder, {"decoder_with_past_model"}, "decoder_model");
  encoder =
      sibling_of(decoder, {"decoder_model_merged", "decoder_with_past_model"}, "encoder_model");

  end_tokens = configuration.tokens({"/model/eos_token_id", "/eos_token_id"});
  start_token = configuration.number({"/decoder_start_token_id"});
  suppressed_tokens = configuration.tokens({"/suppress_tokens"});
  suppressed_first_tokens = configuration.tokens({"/begin_suppress_tokens"});
  // T5 names a length too, but its positions are relative and have no end.
  const bool is_relative = configuration.number({"/relative_attention_num_buckets"}).has_value();
  if (!is_relative)
    max_length = configuration.number({"/model/context_length", "/max_target_positions",
                                       "/max_position_embeddings", "/n_positions"});
  vocabulary = configuration.number({"/model/vocab_size", "/vocab_size"});
  head_size = configuration.number({"/model/decoder/head_size", "/head_dim"});
} catch (const fs::filesystem_error& error) {
  fail<ModelError>("cannot read {}: {}", quote(error.path1().string()), error.code().message());
}

}  // namespace onnxfuse::serving
