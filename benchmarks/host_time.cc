// The time that the host spends on a warm run from C++, with every input on the session's device.
//
//   host_time MODEL DEVICE BATCH LENGTH

#include <onnxfuse/onnxfuse.h>

#include <algorithm>
#include <chrono>
#include <iostream>

int main(int count, char** arguments) {
  using namespace onnxfuse;
  using Clock = std::chrono::steady_clock;
  if (count != 5) {
    std::cerr << "usage: host_time MODEL DEVICE BATCH LENGTH\n";
    return 2;
  }
  const Session session(arguments[1], {.device = arguments[2]});
  Feeds feeds;
  for (const ValueInfo& input : session.inputs()) {
    Shape shape;
    for (const Dimension& axis : input.shape.value()) {
      shape.push_back(axis.size.value_or(std::stoll(arguments[shape.empty() ? 3 : 4])));
    }
    const std::vector<double> ones(Tensor::empty(input.dtype, shape).size(), 1);
    feeds.emplace(input.name, Tensor::from_doubles(input.dtype, shape, ones).to(session.device()));
  }

  std::vector<double> microseconds(2000);
  for (double& elapsed : microseconds) {
    const Clock::time_point start = Clock::now();
    session.run(feeds);
    elapsed = std::chrono::duration<double, std::micro>(Clock::now() - start).count();
    session.synchronize();
  }
  std::ranges::sort(microseconds);
  std::cout << "median host time: " << microseconds[microseconds.size() / 2] << " us\n";
}
