#include <gtest/gtest.h>

#include <random>
#include <set>

#include "onnxfuse/onnxfuse.h"
#include "runtime/session/token_tables.h"

namespace onnxfuse {
namespace {

// The demo has no mask, but its word 0 may stand for padding.
TEST(SkipPadding, GivesAPlainRunsResultsAtRealPositionsAndZerosElsewhere) {
  const Session plain(DEMO_FOLDER "/model.onnx", {.device = "cpu"});
  const Session packed(DEMO_FOLDER "/model.onnx", {.device = "cpu", .skip_padding = "tokens"});
  const std::vector<int64_t> words{5, 6, 0, 0, 0, 0, 0, 7, 0, 0, 0, 0, 8, 0, 9, 0};
  const Feeds feeds{{"tokens", Tensor::from(words, {4, 4})}};
  const RunOptions options{.output_names = {"activated"}};
  const std::vector<double> actual = packed.run(feeds, options)[0].to_doubles();
  const std::vector<double> expected = plain.run(feeds, options)[0].to_doubles();
  ASSERT_EQ(actual.size(), expected.size());
  const size_t width = actual.size() / words.size();
  for (size_t i = 0; i < actual.size(); ++i)
    EXPECT_NEAR(actual[i], words[i / width] == 0 ? 0 : expected[i], 1e-6);
  EXPECT_EQ(packed.stats().skipped_tokens, std::ranges::count(words, 0));
}

std::span<const int32_t> table_in(const runtime::Store& store, runtime::TokenTable table) {
  return std::get<Tensor>(store.at(runtime::table_key(table)).value).values<int32_t>();
}

// Only a GPU's runs round their counts.
TEST(SkipPadding, RoundedCountsAreFewAndIncludeEveryRealToken) {
  constexpr int64_t kRows = 64;
  constexpr int64_t kLength = 128;
  std::set<int64_t> counts;
  for (int seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::bernoulli_distribution is_real(0.15 + seed / 1000.0);
    std::vector<int32_t> mask(kRows * kLength);
    for (int32_t& flag : mask) flag = is_real(random) ? 1 : 0;
    runtime::Store store;
    const int64_t count = std::ssize(mask) -
                          store_token_tables(store, Tensor::from(mask, {kRows, kLength}), {}, true);
    counts.insert(count);
    EXPECT_LE(count * 8, std::ranges::count(mask, 1) * 9);

    const std::span tokens = table_in(store, runtime::TokenTable::Tokens);
    const std::span slots = table_in(store, runtime::TokenTable::Slots);
    ASSERT_EQ(tokens.size(), 2 * count);
    for (int64_t slot = 0; slot < count; ++slot)
      ASSERT_EQ(slots[tokens[slot] * kLength + tokens[count + slot]], slot);
    for (size_t i = 0; i < mask.size(); ++i) ASSERT_TRUE(mask[i] == 0 || slots[i] >= 0);
  }
  EXPECT_LE(counts.size(), 16);
}

}  // namespace
}  // namespace onnxfuse
