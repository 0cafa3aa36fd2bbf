// What the runtime needs of a device.
#pragma once

#include <functional>

#include "backend/lane.h"
#include "backend/launch.h"
#include "backend/table.h"
#include "compiler/plan/target.h"
#include "core/storage.h"
#include "onnxfuse/report.h"

namespace onnxfuse::backend {

class Binding;

/// A steering value in device memory that differed from the one that a caller's capture assumed.
struct SteeringFault {
  int origin;
};

struct RunRequest {
  std::optional<Stream> stream;
  Poll poll = [](int /*steps*/) {};
  Lane* lane = nullptr;  // In which to stage the results that are copied to the host.
};

/// For each step of a plan: what a system profiler should call it, and then how long it took.
struct StepTimes {
  std::vector<std::string> labels;
  std::vector<double> seconds;
};

/// One call of a session, from its first stage to its last. It holds a workspace meanwhile.
/// Faults in the data are thrown as `ir::IndexFault` or `SteeringFault`.
class Run {
 public:
  virtual ~Run() = default;

  /// Dense, on the device, and the caller's to keep.
  virtual Tensor allocate(DType type, Shape shape) = 0;

  /// Likewise.
  virtual Tensor zeros(DType type, Shape shape) { return host_zeros(type, std::move(shape)); }

  /// Between parts of dense tensors on the device, of one type and shape.
  virtual void copy_view(const Tensor& from, const Tensor& to) { copy_elements(from, to); }

  /// The tensor on the device, ready for this run's work and alive until that is done.
  virtual Tensor admit(const Tensor& tensor) = 0;

  /// The tensor on the host, after all work so far.
  virtual Tensor fetch(const Tensor& tensor) = 0;

  /// Copies one dense tensor that is on the device into another, at an offset in bytes.
  virtual void copy(const Tensor& from, const Tensor& to, int64_t offset) = 0;

  /// `externals` are the addresses of the inputs and then the outputs. With `times`, each step
  /// is timed.
  virtual void execute(const std::shared_ptr<const Binding>& binding,
                       std::span<const Address> externals, StepTimes* times) = 0;

  /// Whether the caller is recording this run into a CUDA graph of its own.
  virtual bool is_captured() const { return false; }

  /// Under capture: has the device fault, whenever the graph runs, unless the two are equal.
  virtual void expect_equal(const Tensor& /*device*/, const Tensor& /*host*/, int /*origin*/) {}

  /// Ends the run. If `to_host`, moves the results there and waits.
  virtual void finish(std::span<Tensor> results, bool to_host) = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual Device device() const = 0;
  virtual const Table& table() const = 0;

  /// The compiler's view of the device and its table.
  virtual compiler::Target target() const = 0;
  virtual Stream stream() const { return {}; }
  virtual Lane make_lane() const { return Lane(); }

  /// The work is not empty, and a call is a scatter, a scan or a sort.
  virtual LaunchPtr bind(const Kernel& kernel, const Binder& binder) = 0;
  virtual LaunchPtr bind(const Call& call, const Binder& binder) = 0;

  /// Does what is best done for all of a binding's launches together, such as compiling.
  virtual void prepare(std::span<const LaunchPtr> /*launches*/) {}

  /// Whether `prepare` may take long for sizes that it has not seen.
  virtual bool compiles_kernels() const { return false; }

  /// Starts to compile, in the background, those of its kernels that are new. False if none is.
  virtual bool compile_ahead(const Launch& /*launch*/) { return false; }

  /// A weight on the device.
  virtual Tensor resident(const WeightPtr& weight) = 0;

  virtual std::unique_ptr<Run> begin_run(const RunRequest& request) = 0;
  virtual void synchronize() {}

  /// Throws a fault that any run has met so far, without waiting for those under way.
  virtual void check_faults() {}
  virtual void release_memory() = 0;
  virtual void add_to(Stats& stats) const = 0;
};

}  // namespace onnxfuse::backend
