#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "onnxfuse/device.h"
#include "onnxfuse/export.h"
#include "onnxfuse/profile.h"
#include "onnxfuse/report.h"
#include "onnxfuse/tensor.h"

namespace onnxfuse {

enum class LogLevel : uint8_t { Info, Warning };

using Deadline = std::chrono::steady_clock::time_point;

struct Options {
  /// "cpu", "cuda", "cuda:N", or "auto" for the first usable GPU and else the CPU. "reference" is
  /// the slow, unfused evaluator against which the others are checked.
  std::string device = "auto";

  /// CPU threads. Zero means as many as the affinity mask and the container allow.
  int threads = 0;

  /// Lets float32 matmuls and convolutions use TF32 on the GPU.
  bool tf32 = false;

  /// Float16 or BFloat16, to run float32 matmuls, convolutions and attention in that type.
  std::optional<DType> precision;

  /// Receives warnings about the choice of device. Without it or `log`, they go to standard error.
  std::function<void(const std::string&)> warn;

  /// Int8 or Int4, to quantise the large matrices of a float model by blocks of 32.
  std::optional<DType> weights;

  /// Receives all messages, on any thread that works for the session. A warm run has none.
  std::function<void(LogLevel, const std::string&)> log;

  /// The most bytes of weights, arenas and results that the session may hold on its device.
  std::optional<int64_t> memory_limit;

  /// The name of an input of [rows, positions] that is zero at padding. Outputs are then zero
  /// there, and the padding is computed only where other results depend on it.
  std::string skip_padding;
};

/// How far a run has come. How many stages follow depends on the data.
struct Progress {
  int64_t stage = 0;  ///< From 1.
  int64_t steps_done = 0;
  int64_t steps = 0;  ///< In this stage.
};

struct RunOptions {
  /// The outputs to compute, in the order wanted; any of `Session::node_outputs` will do too. None
  /// means all the model's outputs.
  std::vector<std::string> output_names;

  /// Dense tensors on the session's device that receive the outputs of these names.
  std::map<std::string, Tensor> outputs;

  /// The stream to run on, in place of the session's own.
  std::optional<Stream> stream;

  /// Where the results go. By default they stay on the GPU if any input, preallocated output or
  /// stream is there, and otherwise come to the host.
  std::optional<bool> keep_on_device;

  /// These are called now and then between the steps of a long run. They may throw, to abandon it.
  std::function<void()> poll;
  std::function<void(const Progress&)> progress;

  /// These end the run before its next step, with `CancelledError` or `DeadlineError`.
  std::stop_token stop;
  std::optional<Deadline> deadline;
};

using Feeds = std::map<std::string, Tensor>;
using ValueFeeds = std::map<std::string, Value>;

/// For each name of a dynamic axis, some sizes. Axis 1 of an input "x" that has no name is "x:1".
using AxisSizes = std::map<std::string, std::vector<int64_t>>;

/// A loaded model. Any number of threads may use it at once. Sessions on one device share the
/// weights that they have in common.
class ONNXFUSE_API Session {
 public:
  explicit Session(const std::filesystem::path& model, const Options& options = {});
  static Session from_bytes(std::span<const std::byte> model, const Options& options = {});

  /// The model of a session that `from_bytes` made, put together again from the session's weights.
  std::string to_bytes() const;

  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  Device device() const;

  /// The stream of runs that name none.
  Stream stream() const;

  const ModelMetadata& metadata() const;

  /// The inputs that must be fed, and those that have a default.
  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& overridable_initializers() const;
  const std::vector<ValueInfo>& outputs() const;

  /// What each node of the main graph gives, in the order in which they run.
  const std::vector<NodeOutput>& node_outputs() const;

  /// Results on the host are complete. Those on the GPU are queued; see `Tensor::use_on`.
  std::vector<Tensor> run(const Feeds& feeds, const RunOptions& options = {}) const;

  /// `run`, for models that take or give sequences or optionals.
  std::vector<Value> run_values(const ValueFeeds& feeds, const RunOptions& options = {}) const;

  /// Compiles and allocates ahead of time, by running every combination of the sizes. The inputs
  /// that are not in `feeds` are zeros.
  void warm(const AxisSizes& sizes, const Feeds& feeds = {}, const RunOptions& options = {}) const;

  /// Waits for all queued runs, and throws any fault that they found in their data.
  void synchronize() const;

  /// The kernels that these inputs run on `device`, by default the session's own. "cuda" needs
  /// no GPU: without one, the plan is for an H100. A name such as "sm_75" stands for a GPU of that
  /// compute capability.
  Explanation explain(const ValueFeeds& feeds, std::string_view device = {}) const;

  /// The same stages in the compiler's IR: as traced, after each pass, and as plans; or only at the
  /// point that `after` names.
  std::vector<Listing> explain_ir(const ValueFeeds& feeds, std::string_view device = {},
                                  std::string_view after = {}) const;

  /// Runs the model several times, and times each kernel. `poll` is as in `RunOptions`.
  Profile profile(const ValueFeeds& feeds) const;
  Profile profile(const ValueFeeds& feeds, const std::function<void()>& poll) const;

  Stats stats() const;

  /// Gives back arenas and pooled memory. Later runs allocate what they need.
  void release_memory() const;

 private:
  friend class Batcher;
  friend class State;
  class Impl;
  explicit Session(std::unique_ptr<Impl> impl);

  std::shared_ptr<Impl> impl_;
};

/// Every operator that onnxfuse runs.
ONNXFUSE_API std::vector<OperatorInfo> operators();

/// Each device's table of implementations, best first.
ONNXFUSE_API std::vector<ImplementationInfo> implementations();

/// Compiles one of the sources of a `StepReport` for an H100, or for an `architecture` such as
/// "sm_75", and throws if NVRTC refuses. Needs no GPU.
ONNXFUSE_API void check_cuda_source(const std::string& source);
ONNXFUSE_API void check_cuda_source(const std::string& source, std::string_view architecture);

}  // namespace onnxfuse
