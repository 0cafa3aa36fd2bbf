// What the subcommands share.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "onnxfuse/onnxfuse.h"

namespace onnxfuse::cli {

using Json = nlohmann::ordered_json;

enum ExitCode : uint8_t {
  kSuccess = 0,
  kMismatch = 1,
  kUsage = 2,
  kBadModel = 3,
  kUnsupported = 4,
  kBadInput = 5,
  kDeviceFailure = 6,
  kInternalFailure = 7,
};

/// The flags of every subcommand. Each uses some of them.
struct Flags {
  std::string model;
  Options options;
  std::vector<std::string> inputs;  // Each is NAME=FILE, or a file for the next input in order.
  std::vector<std::string> shapes;  // Each is DIMENSION=SIZE, or INPUT=2x3.
  uint64_t seed = 0;
  bool json = false;

  std::string output_folder;
  std::vector<std::string> expected;  // Like `inputs`, for outputs.
  double rtol = 1e-3;
  double atol = 1e-5;
  bool with_source = false;
  bool with_ir = false;
  std::string after_pass;
  double seconds = 2;
  int runs = 0;  // If given, in place of `seconds`.
  std::string trace_file;
  std::string html_file;
  std::vector<std::string> data_folders;
  std::string against;
};

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

struct Inputs {
  ValueFeeds feeds;
  std::string advice;  // On those that were generated, if any.

  /// Calls `action`, and adds the advice to an error that blames the inputs.
  template <typename Action>
  auto advising(Action action) const {
    try {
      return action();
    } catch (const InputError& error) {
      throw InputError(error.what() + advice);
    }
  }
};

/// The inputs that the flags name, and random ones for the rest.
Inputs make_inputs(const Session& session, const Flags& flags);

/// The tensors in `files`, by the names of `infos`.
std::map<std::string, Tensor> load_named(const std::vector<std::string>& files,
                                         const std::vector<ValueInfo>& infos);

/// Replaces any invalid UTF-8 from a model's names.
void print(const Json& json);

Json to_json(const StepReport& step);
std::string describe_device(const Session& session);

ExitCode run(const Flags& flags);
ExitCode explain(const Flags& flags);
ExitCode bench(const Flags& flags);
ExitCode profile(const Flags& flags);
ExitCode check(const Flags& flags);
ExitCode list_devices(const Flags& flags);

}  // namespace onnxfuse::cli
