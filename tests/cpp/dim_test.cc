#include <gtest/gtest.h>

#include "ir/tape.h"
#include "onnxfuse/error.h"

namespace onnxfuse::ir {
namespace {

class DimTest : public testing::Test {
 protected:
  bool holds_at(int64_t batch_size, int64_t length_size) {
    return tape.evaluate(std::array{batch_size, length_size}, sizes);
  }

  Tape tape;
  Sizes sizes;
  Dim batch = tape.symbol(2, {0, int64_t{1} << 40});
  Dim length = tape.symbol(7, {0, int64_t{1} << 40});
};

TEST_F(DimTest, ProductsAndSumsAreCanonical) {
  EXPECT_TRUE(known_equal(batch * 384 * length, length * (batch * 12) * 32));
  EXPECT_TRUE(known_equal((batch + length) * 3 - length * 3, batch * 3));
  EXPECT_FALSE(known_equal(batch, 2));
  EXPECT_EQ(tape.guard_count(), 0);
}

TEST_F(DimTest, ExactDivisionCancels) {
  EXPECT_TRUE(known_equal(*known_quotient(batch * (length + 1) * 64, length + 1), batch * 64));
  EXPECT_FALSE(known_quotient(batch * length + 1, length));
}

TEST_F(DimTest, AComparisonRecordsAGuard) {
  EXPECT_TRUE(length < 512);
  EXPECT_TRUE(holds_at(9, 511));
  EXPECT_FALSE(holds_at(9, 512));
}

TEST_F(DimTest, WhatRangesDecideRecordsNothing) {
  EXPECT_TRUE(length >= 0);
  EXPECT_TRUE(length + 1 > length);
  EXPECT_TRUE(known_equal(min(length, INT64_MAX), length));
  EXPECT_EQ(tape.guard_count(), 0);
}

TEST_F(DimTest, TakingTheValueOutPinsIt) {
  EXPECT_EQ(batch.concrete(), 2);
  EXPECT_TRUE(holds_at(2, 100));
  EXPECT_FALSE(holds_at(3, 100));
}

TEST_F(DimTest, GuardedEqualityIsKnownAfterwards) {
  const Dim clamped = min(length, 512);
  EXPECT_TRUE(clamped == length);
  EXPECT_TRUE(known_equal(clamped * batch, length * batch));
  EXPECT_FALSE(holds_at(2, 513));
}

TEST(Dim, AProductOfOnePinsItsFactors) {
  Tape tape;
  const Dim batch = tape.symbol(1, {0, 1000});
  const Dim length = tape.symbol(1, {0, 1000});
  EXPECT_TRUE(batch * length == 1);
  EXPECT_EQ(length.known(), 1);
  EXPECT_EQ(tape.guard_count(), 1);
}

TEST_F(DimTest, TheTapeNeverTraps) {
  const Dim quotient = (length + 1) / batch;
  const Dim huge = length * length * length;
  ASSERT_TRUE(holds_at(3, 10));
  EXPECT_EQ(sizes(quotient), 3);
  EXPECT_EQ(sizes(huge), 1000);
  EXPECT_FALSE(holds_at(0, 10));
  EXPECT_FALSE(holds_at(3, int64_t{1} << 30));
  EXPECT_THROW(length + INT64_MAX, InputError);
}

}  // namespace
}  // namespace onnxfuse::ir
