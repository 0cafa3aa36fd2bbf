#include "runtime/roofline.h"

#include <chrono>
#include <cmath>
#include <cstring>

#include "runtime/session_state.h"

namespace onnxfuse::runtime {
namespace {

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
}

double Roofline::seconds_for(const std::string& op_type, const Tensor& operand, int inputs) const {
  constexpr int kRounds = 4;
  constexpr int kQueued = 3;
  model::Model model;
  model.graph.inputs = {{{"x", operand.dtype()}, true}};
  model.graph.outputs = {{{"y"}}};
  model.graph.nodes = {{.op_type = op_type,
                        .opset = 21,
                        .inputs = std::vector<std::string>(inputs, "x"),
                        .outputs = {"y"}}};
  SessionState session(model, options_);
  const Feeds feeds{{"x", operand.to(device_)}};
  double best = HUGE_VAL;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kQueued; ++i) session.run(feeds, {});
    session.synchronize();
    best = std::min(
        best,
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / kQueued);
  }
  return best;
}

double Roofline::bytes_per_second() const {
  const Tensor operand = filled(DType::Float32, {int64_t{device_.is_cpu() ? 32 : 64} << 20});
  return 2 * static_cast<double>(operand.bytes()) / seconds_for("Neg", operand, 1);
}

double Roofline::operations_per_second(DType type) {
  const auto [rate, is_new] = rates_.try_emplace(type);
  if (!is_new) return rate->second;
  const bool of_bytes = type == DType::Int32;
  const int64_t side = !device_.is_cpu() ? 4096 : of_bytes ? 2048 : 768;
  const Tensor operand = filled(of_bytes ? DType::UInt8 : type, {side, side});
  const double seconds = seconds_for(of_bytes ? "MatMulInteger" : "MatMul", operand, 2);
  return rate->second = 2 * std::pow(side, 3) / seconds;
}

}  // namespace onnxfuse::runtime
