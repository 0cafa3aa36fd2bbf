#include "runtime/session/warm.h"

#include <set>

#include "core/limits.h"
#include "core/storage.h"

namespace onnxfuse::runtime {
namespace {

using Combination = std::map<std::string, int64_t>;

std::string name_of_axis(const ValueInfo& input, int axis) {
  const std::string& name = (*input.shape)[axis].name;
  return name.empty() ? fmt::format("{}:{}", input.name, axis) : name;
}

std::vector<ValueInfo> inputs_to_make(const Script& script, const Feeds& given) {
  std::vector<ValueInfo> inputs = script.inputs;
  std::erase_if(inputs, [&](const ValueInfo& input) {
    return given.contains(input.name) || input.is_optional;
  });
  for (const ValueInfo& input : inputs) {
    if (!input.shape || input.is_sequence)
      fail<InputError>("input {} is {}, whose rank is unknown; feed it", quote(input.name),
                       input.describe());
  }
  return inputs;
}

void check_axis_names(const std::vector<ValueInfo>& inputs, const AxisSizes& sizes) {
  std::set<std::string> names;
  for (const ValueInfo& input : inputs) {
    for (int axis = 0; axis < length(*input.shape); ++axis) {
      if (!(*input.shape)[axis].size) names.insert(name_of_axis(input, axis));
    }
  }
  for (const auto& [name, list] : sizes) {
    if (!names.contains(name)) {
      fail<InputError>("no input to be made has a dynamic axis {}; they have {}", quote(name),
                       names.empty() ? "none" : join(names, ", ", quote));
    }
  }
  for (const std::string& name : names) {
    if (!sizes.contains(name) || sizes.at(name).empty())
      fail<InputError>("the dynamic axis {} has no sizes; give it some", quote(name));
  }
}

// The largest comes first, because an arena that grows loses the graphs that were recorded on it.
std::vector<Combination> combinations_of(const AxisSizes& sizes) {
  std::vector<Combination> combinations(1);
  for (const auto& [name, list] : sizes) {
    const std::set<int64_t, std::greater<>> descending(list.begin(), list.end());
    if (combinations.size() * descending.size() > limits::kWarmedShapes) {
      fail<InputError>("the sizes have more than {} combinations; give fewer",
                       limits::kWarmedShapes);
    }
    for (const Combination& partial : std::exchange(combinations, {})) {
      for (const int64_t size : descending) combinations.emplace_back(partial)[name] = size;
    }
  }
  return combinations;
}

Tensor make_input(const ValueInfo& input, const Combination& sizes) {
  return host_zeros(input.dtype, map_to_vector(integers(0, length(*input.shape)), [&](int axis) {
                      const std::optional<int64_t> fixed = (*input.shape)[axis].size;
                      return fixed ? *fixed : sizes.at(name_of_axis(input, axis));
                    }));
}

// With that many real tokens at the start of each row.
Tensor mask_like(const Tensor& zeros, int64_t real) {
  std::vector<double> elements(zeros.size());
  for (int64_t i = 0; i < zeros.size(); ++i) elements[i] = i % zeros.shape()[1] < real ? 1 : 0;
  return Tensor::from_doubles(zeros.dtype(), zeros.shape(), elements);
}

}  // namespace

void warm(SessionCore& session, const AxisSizes& sizes, const Feeds& given,
          const RunOptions& options) {
  const std::vector<ValueInfo> inputs = inputs_to_make(session.script(), given);
  check_axis_names(inputs, sizes);
  // A GPU records a graph on a shape's second run.
  const int runs = session.backend().device().is_cpu() ? 1 : 2;
  const auto run = [&](const Feeds& feeds) {
    for (int done = 0; done < runs; ++done) {
      if (options.poll) options.poll();
      session.run(feeds, options);
    }
  };
  const std::string& mask = session.options().skip_padding;
  for (const Combination& combination : combinations_of(sizes)) {
    Feeds feeds = given;
    for (const ValueInfo& input : inputs) feeds.emplace(input.name, make_input(input, combination));
    if (mask.empty() || given.contains(mask)) {
      run(feeds);
      continue;
    }
    // Rows with padding have a plan of their own.
    const Tensor zeros = feeds.at(mask);
    for (const int64_t real : {zeros.shape()[1], ceil_div(zeros.shape()[1], 2)}) {
      feeds.at(mask) = mask_like(zeros, real);
      run(feeds);
    }
  }
  session.synchronize();
}

}  // namespace onnxfuse::runtime
