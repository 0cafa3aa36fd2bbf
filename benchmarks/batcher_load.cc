// Single requests through a batcher, as `batcher_load.py` sends them from Python. Prints JSON.
//
//   batcher_load MODEL DEVICE THREADS TEXTS.npz IN_FLIGHT SECONDS [MASK]
//
// The file has each input as padded int64 rows, and "lengths". MASK is for `skip_padding`.

#include <onnxfuse/onnxfuse.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <iostream>
#include <random>
#include <thread>

namespace {

using namespace onnxfuse;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr int kSenders = 2;
constexpr int kLoneCalls = 400;

std::vector<Feeds> load_requests(const char* path) {
  const auto arrays = Tensor::load_all(path);
  Feeds padded(arrays.begin(), arrays.end());
  const Tensor lengths = padded.extract("lengths").mapped();
  std::vector<Feeds> requests(lengths.size());
  for (int64_t row = 0; row < lengths.size(); ++row) {
    for (const auto& [name, rows] : padded) {
      const auto own =
          rows.values<int64_t>().subspan(row * rows.shape()[1], lengths.values<int64_t>()[row]);
      requests[row].emplace(
          name, Tensor::copy_of(DType::Int64, {1, std::ssize(own)}, std::as_bytes(own)));
    }
  }
  return requests;
}

double percentile(std::vector<double> values, size_t percent) {
  std::ranges::sort(values);
  return values[values.size() * percent / 100];
}

class Load {
 public:
  Load(const Session& session, std::vector<Feeds> requests, Seconds duration)
      : session_(session),
        requests_(std::move(requests)),
        duration_(duration),
        batcher_(session, batcher_options()) {}

  // With a new request for each one that is answered.
  double requests_per_second(size_t in_flight) const {
    const Clock::time_point start = Clock::now();
    std::atomic<size_t> sent = 0;
    const auto send = [&] {
      std::deque<Answer> waiting;
      while (Clock::now() < start + duration_) {
        waiting.push_back(batcher_.submit(requests_[sent++ % requests_.size()]));
        for (; waiting.size() * kSenders >= in_flight; waiting.pop_front()) waiting.front().get();
      }
      for (const Answer& answer : waiting) answer.get();
    };
    std::vector<std::thread> senders(kSenders);
    for (std::thread& sender : senders) sender = std::thread(send);
    for (std::thread& sender : senders) sender.join();
    return static_cast<double>(sent) / Seconds(Clock::now() - start).count();
  }

  // Of Poisson arrivals, each from when it was due, so that a stalled sender hides nothing.
  std::vector<double> latencies(double rate) {
    std::mt19937 random(std::random_device{}());
    std::exponential_distribution gap(rate);
    due_.resize(std::max<size_t>(static_cast<size_t>(rate * duration_.count()), 1));
    latencies_.resize(due_.size());
    answered_ = 0;
    Clock::time_point moment = Clock::now();
    for (size_t i = 0; i < due_.size(); ++i) {
      due_[i] = moment += std::chrono::duration_cast<Clock::duration>(Seconds(gap(random)));
      std::this_thread::sleep_until(moment);
      batcher_.submit(requests_[i % requests_.size()], {.tag = i + 1});
    }
    while (answered_ < due_.size()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return latencies_;
  }

  // The median difference from a direct run, in turns, for it is less than a machine's drift.
  double lone_extra_seconds() const {
    std::vector<double> differences(kLoneCalls);
    for (double& difference : differences) {
      const Clock::time_point start = Clock::now();
      session_.run(requests_[0]);
      const Clock::time_point middle = Clock::now();
      batcher_.submit(requests_[0]).get();
      difference = Seconds((Clock::now() - middle) - (middle - start)).count();
    }
    return percentile(differences, 50);
  }

  bool has_failed() const { return batcher_.stats().failed > 0; }

 private:
  BatcherOptions batcher_options() {
    BatcherOptions options{.max_queue = 1 << 20};
    for (const auto& [name, tensor] : requests_[0]) options.pad[name] = 0;
    options.on_ready = [this](std::span<const Answer> answers) {
      const Clock::time_point now = Clock::now();
      for (const Answer& answer : answers) {
        if (answer.tag() == 0) continue;
        latencies_[answer.tag() - 1] = Seconds(now - due_[answer.tag() - 1]).count();
        ++answered_;
      }
    };
    return options;
  }

  const Session& session_;
  const std::vector<Feeds> requests_;
  const Seconds duration_;
  std::vector<Clock::time_point> due_;
  std::vector<double> latencies_;
  std::atomic<size_t> answered_ = 0;
  const Batcher batcher_;
};

}  // namespace

int main(int count, char** arguments) {
  if (count != 7 && count != 8) {
    std::cerr << "usage: batcher_load MODEL DEVICE THREADS TEXTS.npz IN_FLIGHT SECONDS [MASK]\n";
    return 2;
  }
  const Session session(arguments[1], {.device = arguments[2],
                                       .threads = std::stoi(arguments[3]),
                                       .skip_padding = count == 8 ? arguments[7] : ""});
  Load load(session, load_requests(arguments[4]), Seconds(std::stod(arguments[6])));

  // Each load is applied twice, and the first time only warms its shapes.
  const size_t in_flight = std::stoul(arguments[5]);
  load.requests_per_second(in_flight);
  const double rate = load.requests_per_second(in_flight);
  load.latencies(rate / 2);
  const int64_t bindings = session.stats().bindings;
  const std::vector<double> latencies = load.latencies(rate / 2);
  std::cout << R"({"rate": )" << rate << R"(, "median": )" << percentile(latencies, 50)
            << R"(, "p99": )" << percentile(latencies, 99) << R"(, "bindings": )"
            << session.stats().bindings - bindings << R"(, "lone_extra": )"
            << load.lone_extra_seconds() << "}\n";
  return load.has_failed() ? 1 : 0;
}
