#include <gtest/gtest.h>

#include <thread>

#include "onnxfuse/onnxfuse.h"

namespace onnxfuse {
namespace {

const std::filesystem::path kDemo = DEMO_FOLDER;

Feeds tokens(int64_t batch, int64_t length) {
  std::vector<int64_t> ids(batch * length);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<int64_t>(i * 37 % 100);
  return {{"tokens", Tensor::from(ids, {batch, length})}};
}

TEST(Session, GivesTheKnownResult) {
  const Session session(kDemo / "model.onnx");
  const Tensor result = session.run({{"tokens", Tensor::load(kDemo / "tokens.npy")}})[0];
  const std::vector<double> expected = Tensor::load(kDemo / "probabilities.npy").to_doubles();
  ASSERT_EQ(result.shape(), (Shape{8, 5}));
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_NEAR(result.values<float>()[i], expected[i], 1e-6);
}

TEST(Session, DescribesItsInputs) {
  EXPECT_EQ(Session(kDemo / "model.onnx").inputs().at(0).describe(), "int64[batch,length]");
}

TEST(Session, ThrowsItsOwnErrorsAndStaysUsable) {
  EXPECT_THROW(Session(kDemo / "tokens.npy"), ModelError);
  const Session session(kDemo / "model.onnx");
  EXPECT_THROW(session.run({}), InputError);
  EXPECT_THROW(session.run({{"tokens", Tensor::from<int64_t>({100}, {1, 1})}}), InputError);
  EXPECT_EQ(session.run(tokens(1, 1))[0].size(), 5);
}

TEST(Session, StopsWhenCancelledOrLate) {
  const Session session(kDemo / "model.onnx");
  std::stop_source source;
  const auto later = Deadline::clock::now() + std::chrono::hours(1);
  session.run(tokens(1, 1), {.stop = source.get_token(), .deadline = later});
  source.request_stop();
  EXPECT_THROW(session.run(tokens(1, 1), {.stop = source.get_token()}), CancelledError);
  EXPECT_THROW(session.run(tokens(1, 1), {.deadline = Deadline::clock::now()}), DeadlineError);
  EXPECT_EQ(session.stats().runs, 1);
}

TEST(Session, LogsWhatItPreparesAndNothingOnceWarm) {
  std::vector<std::string> messages;
  const auto keep = [&](LogLevel, const std::string& message) { messages.push_back(message); };
  const Session session(kDemo / "model.onnx", {.device = "cpu", .log = keep});
  session.warm({{"batch", {1, 2}}, {"length", {4}}});
  ASSERT_GE(messages.size(), 2);
  EXPECT_TRUE(messages[0].starts_with("loaded a model of 16 nodes on cpu")) << messages[0];
  EXPECT_TRUE(messages[1].starts_with("compiled a plan for int64[2,4]")) << messages[1];
  messages.clear();
  session.run(tokens(1, 4));
  EXPECT_TRUE(messages.empty());
}

TEST(Tensor, RefusesWhatCannotBe) {
  EXPECT_THROW(Tensor::empty(DType::Float32, {-1}), InputError);
  EXPECT_THROW(Tensor::empty(DType::Float32, {INT64_MAX, 2}), InputError);
  EXPECT_THROW(Tensor::from<float>({1, 2}, {3}), InputError);
  EXPECT_THROW(Tensor::from<float>({1}, {1}).values<double>(), InputError);
}

TEST(Concurrency, ThreadsGetTheBitsOfASerialRun) {
  constexpr int kShapes = 12;
  const auto run = [](const Session& session, int shape) {
    return session.run(tokens(1 + shape * 5, 20 + shape * 9))[0].to_doubles();
  };
  const Session serial(kDemo / "model.onnx", {.threads = 1});
  std::vector<std::vector<double>> expected(kShapes);
  for (int shape = 0; shape < kShapes; ++shape) expected[shape] = run(serial, shape);

  const Session shared(kDemo / "model.onnx", {.threads = 3});
  std::vector<std::jthread> threads(6);
  for (int first = 0; std::jthread& thread : threads) {
    thread = std::jthread([&, first = first++] {
      const Session own(kDemo / "model.onnx", {.threads = 2});
      for (int i = first; i < first + 2 * kShapes; ++i) {
        EXPECT_EQ(run(i % 4 == 0 ? own : shared, i % kShapes), expected[i % kShapes]);
        if (i % 7 == 0) shared.release_memory();
        EXPECT_LE(shared.stats().traces, 1);
      }
    });
  }
}

}  // namespace
}  // namespace onnxfuse
