#include "model/misformat.h"

#include <algorithm>
#include <cctype>

namespace onnxfuse::model {
namespace {

// As protobuf's text, as JSON, or in ONNX's own syntax.
bool is_model_as_text(std::string_view start) {
  const auto is_binary = [](unsigned char c) {
    return std::iscntrl(c) != 0 && std::isspace(c) == 0;
  };
  const auto has = [&](std::string_view mark) { return start.find(mark) != start.npos; };
  return std::ranges::none_of(start, is_binary) &&
         (has("ir_version") || has("irVersion") || has("opset_import") || has("op_type") ||
          has(") => ("));
}

}  // namespace

bool is_lfs_pointer(std::string_view file) { return file.starts_with("version https://git-lfs"); }

std::string_view diagnose_model(std::string_view file) {
  const std::string_view start = file.substr(0, kTellingBytes);
  if (start.empty()) return "it is empty";
  if (is_lfs_pointer(start)) return kLfsPointer;
  if (is_model_as_text(start)) {
    return "it is in one of ONNX's text formats; make it binary with "
           "`onnx.save(onnx.load(path), \"model.onnx\")`";
  }
  if (start.starts_with("PK")) {
    return "it is a zip archive, such as a PyTorch checkpoint; export the model to ONNX";
  }
  if (start.starts_with("GGUF")) return "it is a GGUF file; export the model to ONNX";
  if (start.starts_with("\x93NUMPY")) return "it is a NumPy array";
  if (start.starts_with("<") || start.starts_with("{")) {
    return "it is text, such as a web page or JSON; get the binary .onnx file";
  }
  const auto has_at = [&](size_t offset, std::string_view mark) {
    return start.size() > offset && start.substr(offset).starts_with(mark);
  };
  if (has_at(4, "ORTM")) return "it is in ONNX Runtime's .ort format; use the .onnx file";
  if (has_at(4, "TFL3")) return "it is a TensorFlow Lite model; convert it to ONNX";
  if (has_at(8, "{\"")) return "it is a safetensors file, which has no graph; export the model";
  return "it is truncated, damaged, nested too deeply or in another format";
}

}  // namespace onnxfuse::model
