#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <random>
#include <set>
#include <sstream>

#include "cli/command.h"
#include "cli/compare.h"

namespace onnxfuse::cli {
namespace {

Shape parse_sizes(const std::string& flag, std::string text) {
  std::ranges::replace(text, ',', 'x');
  Shape sizes;
  std::istringstream parts(text);
  for (std::string part; std::getline(parts, part, 'x');) {
    const char* end = part.data() + part.size();
    if (std::from_chars(part.data(), end, sizes.emplace_back(-1)).ptr != end || sizes.back() < 0) {
      throw InputError(
          fmt::format("--shape {} has a bad size; write as in batch=8 or x=8x3", flag));
    }
  }
  return sizes;
}

/// Decides the shapes of generated inputs.
class ShapeChooser {
 public:
  ShapeChooser(const std::vector<ValueInfo>& infos, const std::vector<std::string>& flags,
               const std::map<std::string, Tensor>& loaded) {
    std::set<std::string> dimensions;
    for (const ValueInfo& info : infos) {
      const auto tensor = loaded.find(info.name);
      for (size_t axis = 0; info.shape && axis < info.shape->size(); ++axis) {
        const std::string& name = (*info.shape)[axis].name;
        if (name.empty()) continue;
        dimensions.insert(name);
        // Generated inputs agree with those from files.
        if (tensor != loaded.end() && axis < tensor->second.shape().size())
          sizes_[name] = tensor->second.shape()[axis];
      }
    }
    for (const std::string& flag : flags) {
      const std::string name = flag.substr(0, flag.rfind('='));
      const Shape sizes = parse_sizes(flag, flag.substr(flag.rfind('=') + 1));
      if (dimensions.contains(name) && sizes.size() == 1) {
        sizes_[name] = sizes[0];
      } else if (std::ranges::find(infos, name, &ValueInfo::name) != infos.end()) {
        shapes_[name] = sizes;
      } else {
        throw InputError(fmt::format(
            "--shape {} names no input and no dynamic dimension; the dimensions are {}", flag,
            dimensions.empty() ? "none" : fmt::format("{:?}", fmt::join(dimensions, ", "))));
      }
    }
  }

  Shape shape_of(const ValueInfo& info) const {
    if (const auto given = shapes_.find(info.name); given != shapes_.end()) return given->second;
    Shape shape;
    for (const auto& [size, name] : info.shape.value_or(std::vector<Dimension>(1))) {
      shape.push_back(size.value_or(sizes_.contains(name) ? sizes_.at(name) : 1));
    }
    return shape;
  }

 private:
  std::map<std::string, int64_t> sizes_;
  std::map<std::string, Shape> shapes_;
};

// Floats are standard normal. Integers are 0 or 1, which suits indices and masks alike; the first
// is 1, so that no mask is empty.
Tensor random_tensor(DType type, const Shape& shape, std::mt19937_64& generator) {
  std::vector<double> values(Tensor::empty(type, shape).size());
  std::normal_distribution<double> normal;
  for (double& value : values)
    value = is_real(type) ? normal(generator) : static_cast<double>(generator() % 2);
  if (!is_real(type) && !values.empty()) values[0] = 1;
  return Tensor::from_doubles(type, shape, values);
}

}  // namespace

namespace {

// The array that goes to `name`, from a file that may hold several.
Tensor load_for(const std::string& name, const std::string& file) {
  const auto arrays = Tensor::load_all(file);
  const auto own = std::ranges::find(arrays, name, &std::pair<std::string, Tensor>::first);
  if (own != arrays.end()) return own->second;
  if (arrays.size() == 1) return arrays[0].second;
  throw InputError(
      fmt::format("{:?} holds {} arrays, and none is named {:?}", file, arrays.size(), name));
}

}  // namespace

std::map<std::string, Tensor> load_named(const std::vector<std::string>& files,
                                         const std::vector<ValueInfo>& infos) {
  std::map<std::string, Tensor> tensors;
  std::vector<std::pair<std::string, Tensor>> unnamed;  // With their files.
  for (const std::string& flag : files) {
    // Names and paths may both hold an equals sign.
    const auto named = std::ranges::find_if(
        infos, [&](const ValueInfo& info) { return flag.starts_with(info.name + "="); });
    const size_t equals = named != infos.end() ? named->name.size() : flag.find('=');
    if (named != infos.end() || (equals != std::string::npos && !std::filesystem::exists(flag))) {
      const std::string name = flag.substr(0, equals);
      tensors.insert_or_assign(name, load_for(name, flag.substr(equals + 1)));
      continue;
    }
    for (const auto& [name, tensor] : Tensor::load_all(flag)) {
      // NumPy numbers the arrays that it is given no name for.
      const bool is_known = std::ranges::find(infos, name, &ValueInfo::name) != infos.end();
      if (!is_known && (name.empty() || name.starts_with("arr_"))) {
        unnamed.emplace_back(flag, tensor);
      } else {
        tensors.insert_or_assign(name, tensor);
      }
    }
  }
  for (const auto& [file, tensor] : unnamed) {
    const auto next = std::ranges::find_if(
        infos, [&](const ValueInfo& info) { return !tensors.contains(info.name); });
    if (next == infos.end())
      throw InputError(
          fmt::format("{:?} is one file too many; the model has {}", file, infos.size()));
    tensors.emplace(next->name, tensor);
  }
  return tensors;
}

Inputs make_inputs(const Session& session, const Flags& flags) {
  const std::map<std::string, Tensor> loaded = load_named(flags.inputs, session.inputs());
  const ShapeChooser chooser(session.inputs(), flags.shapes, loaded);
  ValueFeeds feeds(loaded.begin(), loaded.end());
  std::mt19937_64 generator(flags.seed);
  std::vector<std::string> generated;
  for (const ValueInfo& info : session.inputs()) {
    if (feeds.contains(info.name)) continue;
    const Tensor tensor = random_tensor(info.dtype, chooser.shape_of(info), generator);
    feeds.emplace(info.name, info.is_sequence ? Value(Sequence{tensor}) : Value(tensor));
    generated.push_back(fmt::format("{:?} as {}", info.name, tensor.describe()));
  }
  if (generated.empty()) return {feeds};

  constexpr size_t kMostShown = 4;
  const bool has_more = generated.size() > kMostShown;
  generated.resize(std::min(generated.size(), kMostShown));
  return {feeds, fmt::format(
                     "\nthe inputs were generated: {}{}; give other sizes with --shape NAME=SIZES, "
                     "or real data with --input NAME=FILE",
                     fmt::join(generated, ", "), has_more ? " and more" : "")};
}

}  // namespace onnxfuse::cli
