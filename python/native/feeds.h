// The arguments and results of a run, as Python has them.
#pragma once

#include <nanobind/nanobind.h>

#include "arrays.h"
#include "onnxfuse/onnxfuse.h"

namespace onnxfuse::python {

/// Lets Ctrl-C stop a run.
void check_signals();

/// `timeout` is in seconds from now.
std::optional<Deadline> to_deadline(nb::handle timeout);

Options to_options(std::string device, int threads, bool tf32,
                   const std::optional<std::string>& precision,
                   const std::optional<std::string>& weights);

/// A copy, which keeps each array alive even if another thread changes the caller's own.
nb::dict by_name(nb::handle mapping, const char* what);
std::string to_name(nb::handle name);
std::vector<std::string> to_output_names(nb::handle names);

std::optional<Stream> consuming_stream(const Session& session, std::optional<Stream> chosen);
Tensor to_tensor(nb::handle object, const Usage& usage);
ValueFeeds to_feeds(const std::vector<ValueInfo>& inputs, Device device, const nb::dict& arrays,
                    std::optional<Stream> stream);
/// Refuses sequences and None.
Feeds to_tensor_feeds(const std::vector<ValueInfo>& inputs, Device device, const nb::dict& arrays,
                      std::optional<Stream> stream);

nb::object to_object(Tensor& tensor);
nb::object to_object(Value& value);

template <typename Counters>
nb::dict to_counts(const Counters& counters) {
  nb::dict counts;
  for (const auto& [name, count] : counters.fields()) counts[name] = count;
  return counts;
}

}  // namespace onnxfuse::python
