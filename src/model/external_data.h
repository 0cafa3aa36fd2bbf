#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "platform/mapped_file.h"

namespace onnxfuse::model {

/// The data files beside a model, each mapped once.
class ExternalData {
 public:
  /// `model` is absent for a model that was given as bytes, which then has no folder.
  explicit ExternalData(std::optional<std::filesystem::path> model) : model_(std::move(model)) {}

  /// Refuses any `location` that leads out of the model's folder.
  std::shared_ptr<const MappedFile> open(const std::string& location);

 private:
  std::filesystem::path resolve(const std::string& location) const;

  std::optional<std::filesystem::path> model_;
  std::map<std::string, std::shared_ptr<const MappedFile>> files_;
};

}  // namespace onnxfuse::model
