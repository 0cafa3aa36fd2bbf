#include <gtest/gtest.h>

#include <deque>
#include <fstream>
#include <random>
#include <thread>

#include "onnxfuse/onnxfuse.h"

namespace onnxfuse {
namespace {

constexpr int64_t kDemoWords = 100;
constexpr int64_t kLongest = 12;

// The name of the demo's first value, which is each token's embedding.
std::string embeddings_of(const Session& session) { return session.node_outputs().at(0).name; }

Feeds one_row(const std::vector<int64_t>& ids) {
  return {{"tokens", Tensor::from(ids, {1, std::ssize(ids)})}};
}

int64_t resident_pages() {
  int64_t mapped = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident;
}

/// Sends good, bad, cancelled and late requests from several threads, and checks every answer.
class Soak {
 public:
  explicit Soak(bool rounds_sizes)
      : batcher_(session_, {.pad = {{"tokens", 0}},
                            .max_queue = 100,
                            .round_sizes = rounds_sizes,
                            .on_ready = [this](std::span<const Answer> answers) {
                              announced_ += std::ssize(answers);
                            }}) {
    std::vector<int64_t> all(kDemoWords);
    std::iota(all.begin(), all.end(), 0);
    table_ = session_.run(one_row(all), {.output_names = names_})[0].to_doubles();
  }

  void send(int64_t requests) {
    constexpr int kThreads = 4;
    std::vector<std::jthread> threads(kThreads);
    for (std::jthread& thread : threads)
      thread = std::jthread([=, this, seed = seeds_++] { send_some(requests / kThreads, seed); });
  }

  void finish(int64_t requests) {
    batcher_.close();
    const BatcherStats stats = batcher_.stats();
    EXPECT_EQ(stats.accepted + stats.refused, requests);
    EXPECT_EQ(stats.answered + stats.failed + stats.cancelled, stats.accepted);
    EXPECT_EQ(announced_, stats.accepted);
    EXPECT_GT(std::min({stats.answered, stats.failed, stats.cancelled}), 0);
    EXPECT_GT(stats.largest_batch, 1);
  }

 private:
  enum class Fate : uint8_t { Good, Bad, Cancelled, Late };

  struct Sent {
    Answer answer;
    std::vector<int64_t> ids;
    Fate fate;
  };

  void send_some(int64_t requests, int seed) {
    std::mt19937 random(seed);
    std::deque<Sent> open;
    for (int64_t i = 0; i < requests; ++i) {
      const auto draw = random() % 50;
      const Fate fate = draw <= 3 ? static_cast<Fate>(draw) : Fate::Good;
      std::vector<int64_t> ids(1 + random() % kLongest);
      for (int64_t& id : ids) id = static_cast<int64_t>(random() % kDemoWords);
      if (fate == Fate::Bad) ids.back() = kDemoWords + i;
      RequestOptions options{.output_names = names_};
      if (fate == Fate::Late) options.deadline = Deadline::clock::now();
      try {
        open.push_back({batcher_.submit(one_row(ids), options), ids, fate});
        if (fate == Fate::Cancelled) open.back().answer.cancel();
      } catch (const QueueFullError&) {
        std::this_thread::yield();
      }
      for (const size_t most = random() % 200; open.size() > most; open.pop_front())
        check(open.front());
    }
    for (const Sent& sent : open) check(sent);
  }

  void check(const Sent& sent) const {
    try {
      const std::vector<double> actual = sent.answer.get().at(0).to_doubles();
      const int64_t width = std::ssize(table_) / kDemoWords;
      std::vector<double> expected;
      for (const int64_t id : sent.ids)
        expected.insert(expected.end(), &table_[id * width], &table_[id * width] + width);
      EXPECT_TRUE(sent.fate == Fate::Good || sent.fate == Fate::Cancelled);
      EXPECT_EQ(actual, expected);
    } catch (const DeadlineError&) {
      EXPECT_EQ(sent.fate, Fate::Late);
    } catch (const CancelledError&) {
      EXPECT_EQ(sent.fate, Fate::Cancelled);
    } catch (const InputError& error) {
      const std::string own_index = "index " + std::to_string(sent.ids.back()) + " ";
      EXPECT_NE(std::string(error.what()).find(own_index), std::string::npos) << error.what();
    }
  }

  const Session session_{DEMO_FOLDER "/model.onnx", {.threads = 2}};
  const std::vector<std::string> names_{embeddings_of(session_)};
  std::atomic<int64_t> announced_ = 0;
  const Batcher batcher_;
  std::vector<double> table_;
  int seeds_ = 0;
};

TEST(Concurrency, EachRequestToABatcherGetsItsOwnAnswerOrError) {
  constexpr int64_t kRequests = 10'000;
  for (const bool rounds_sizes : {false, true}) {
    Soak soak(rounds_sizes);
    soak.send(kRequests);
    soak.finish(kRequests);
  }
}

// It takes a while, so it runs only with --gtest_also_run_disabled_tests.
TEST(Concurrency, DISABLED_ABatchersMemoryIsLevelOverAMillionRequests) {
  Soak soak(false);
  soak.send(200'000);
  const int64_t early = resident_pages();
  soak.send(800'000);
  RecordProperty("early_pages", std::to_string(early));
  RecordProperty("late_pages", std::to_string(resident_pages()));
  EXPECT_LT(resident_pages(), early + early / 10);
  soak.finish(1'000'000);
}

TEST(Concurrency, ABatcherMayBeDestroyedByItsOwnCallback) {
  std::optional<Batcher> batcher;
  std::atomic<bool> may_go = false;
  std::atomic<bool> is_gone = false;
  const auto destroy = [&](std::span<const Answer> /*answers*/) {
    may_go.wait(false);
    batcher.reset();
    is_gone = true;
  };
  batcher.emplace(Session(DEMO_FOLDER "/model.onnx"), BatcherOptions{.on_ready = destroy});
  const Answer answer = batcher->submit(one_row({1, 2}));
  may_go = true;
  may_go.notify_one();
  while (!is_gone) std::this_thread::yield();
  EXPECT_EQ(answer.get().at(0).shape(), (Shape{1, 5}));
}

}  // namespace
}  // namespace onnxfuse
