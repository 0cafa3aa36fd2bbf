#include "serving/batching/result_shapes.h"

#include "core/util.h"

namespace onnxfuse::batching {

ResultShapes::Shapes ResultShapes::of(const Request& request, const RunOptions& options) {
  key_.clear();
  for (const Part& part : request.parts) {
    const std::span sizes = std::as_bytes(std::span(part.tensor->shape()));
    key_.append(reinterpret_cast<const char*>(sizes.data()), sizes.size());
  }
  // Only a digest of the kind, which holds the values of the inputs that have no rows.
  const Digest kind = Digest::of(request.kind);
  key_.append(reinterpret_cast<const char*>(&kind), sizeof kind);
  if (const Shapes* shapes = kept_.find(key_)) return *shapes;

  std::optional<std::vector<Shape>> shapes = session_.foresee_shapes(request.feeds, options);
  if (!shapes) shapes = as_declared(request);
  const auto has_rows = [&](const Shape& shape) {
    return !shape.empty() && shape[0] == request.rows;
  };
  return kept_.insert(key_, shapes && std::ranges::all_of(*shapes, has_rows)
                                ? std::make_shared<std::vector<Shape>>(std::move(*shapes))
                                : nullptr);
}

// For a model that looks at its data on the way: each axis must be fixed, or named as an input's
// is.
std::optional<std::vector<Shape>> ResultShapes::as_declared(const Request& request) const {
  std::map<std::string, int64_t> named_sizes;
  for (const auto [rule, tensor] : request.parts) {
    for (int axis = 0; rule->info->shape && axis < tensor->rank(); ++axis)
      named_sizes[(*rule->info->shape)[axis].name] = tensor->shape()[axis];
  }
  named_sizes.erase("");

  const std::vector<ValueInfo>& outputs = session_.script().outputs;
  std::vector<std::string> names = request.options.output_names;
  if (names.empty()) names = map_to_vector(outputs, std::mem_fn(&ValueInfo::name));
  std::vector<Shape> shapes;
  for (const std::string& name : names) {
    const auto output = std::ranges::find(outputs, name, &ValueInfo::name);
    if (output == outputs.end() || !output->shape || output->is_sequence) return std::nullopt;
    Shape& shape = shapes.emplace_back();
    for (const Dimension& axis : *output->shape) {
      if (!axis.size && !named_sizes.contains(axis.name)) return std::nullopt;
      shape.push_back(axis.size ? *axis.size : named_sizes[axis.name]);
    }
  }
  return shapes;
}

}  // namespace onnxfuse::batching
