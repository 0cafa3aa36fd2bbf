#include "runtime/session/roofline.h"

#include <cmath>
#include <cstring>

#include "runtime/session/session_core.h"

namespace onnxfuse::runtime {
namespace {

// From what fits in the nearest cache to what fits in none.
constexpr int64_t kLeastProbeBytes = 32 << 10;
constexpr int64_t kMostProbeBytes = 512 << 20;

// A normal number, in every floating-point type.
Tensor filled(DType type, Shape shape) {
  Tensor tensor = Tensor::empty(type, std::move(shape));
  std::memset(tensor.data(), 0x30, tensor.bytes());
  return tensor;
}

}  // namespace

Roofline::Roofline(Options options, Device device) : options_(std::move(options)), device_(device) {
  options_.device = device.name();
  options_.precision.reset();
  options_.weights.reset();

  const Tensor memory = filled(DType::Float32, {kMostProbeBytes / 4}).to(device);
  const auto first = [&](int64_t bytes) {
    return Tensor::wrap(DType::Float32, {bytes / 4}, memory.data(), device);
  };
  double best = 0;
  for (int64_t bytes = kMostProbeBytes; bytes >= kLeastProbeBytes; bytes /= 4) {
    const double seconds =
        std::min(seconds_for("Neg", first(bytes / 2)), seconds_for("ReduceSum", first(bytes)));
    bandwidths_[bytes] = best = std::max(best, static_cast<double>(bytes) / seconds);
  }
}

double Roofline::seconds_for(const std::string& op_type, const Tensor& operand,
                             const std::optional<Tensor>& weight) const {
  constexpr int kRuns = 6;
  model::Model model;
  model.graph.inputs = {{{"x", operand.dtype()}, true}};
  model.graph.outputs = {{{"y"}}};
  model.graph.nodes = {{.op_type = op_type, .opset = 21, .inputs = {"x"}, .outputs = {"y"}}};
  if (weight) {
    model.graph.initializers["w"] = std::make_shared<Weight>(*weight);
    model.graph.nodes[0].inputs.emplace_back("w");
  }
  SessionCore session(model, options_);
  const ValueFeeds feeds{{"x", operand.to(device_)}};

  double best = HUGE_VAL;
  const auto record = [&](const StageEvent& event) {
    best =
        std::min(best, std::accumulate(event.step_seconds.begin(), event.step_seconds.end(), 0.0));
  };
  for (int run = 0; run < kRuns; ++run)
    session.watch(feeds, {}, {.ran = record, .times_steps = true});
  return best;
}

double Roofline::bytes_per_second(int64_t working_set) const {
  return std::prev(bandwidths_.upper_bound(std::max(working_set, kLeastProbeBytes)))->second;
}

double Roofline::operations_per_second(DType type) {
  if (const auto known = rates_.find(type); known != rates_.end()) return known->second;
  const bool of_bytes = type == DType::Int32;
  const int64_t side = !device_.is_cpu() ? 4096 : of_bytes ? 2048 : 1152;
  const Tensor operand = filled(of_bytes ? DType::UInt8 : type, {side, side});
  return rates_[type] = 2 * std::pow(side, 3) /
                        seconds_for(of_bytes ? "MatMulInteger" : "MatMul", operand, operand);
}

}  // namespace onnxfuse::runtime
