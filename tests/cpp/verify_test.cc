#include "ir/verify.h"

#include <gtest/gtest.h>

#include "ir/builder.h"
#include "ir/math.h"
#include "ir/print.h"
#include "ir/tape.h"
#include "ir/views.h"

namespace onnxfuse::ir {
namespace {

class VerifyTest : public testing::Test {
 protected:
  /// What the verifier says of a program whose result is `value`, once `spoil` has had its node.
  std::string verdict(Value value, const std::function<void(Node&)>& spoil) {
    Program program = builder.finish({value});
    EXPECT_EQ(find_violation(program), std::nullopt);
    spoil(program.nodes[value.node().id]);
    return find_violation(program).value_or("valid");
  }

  Tape tape;
  Builder builder;
  Dim rows = tape.symbol(4, {0, 1 << 20});
  Value x = builder.input(DType::Float32, {rows, 6});
  Value w = builder.input(DType::Float32, {6, 3});
};

TEST_F(VerifyTest, AMapHasItsOperandsShape) {
  EXPECT_EQ(verdict(exp(x), [](Node& node) { node.shape[1] = 5; }),
            "%1 = Exp breaks the rule that a map's operands have its shape");
}

TEST_F(VerifyTest, AMapKeepsItsType) {
  EXPECT_EQ(verdict(x + x, [](Node& node) { node.type = DType::Float64; }),
            "%1 = Add breaks the rule that operand 0 has the result's type");
}

TEST_F(VerifyTest, AViewStaysWithinItsOperand) {
  EXPECT_EQ(
      verdict(slice(x, 1, 2, 4), [](Node& node) { std::get<View>(node.primitive).starts[1] = 3; }),
      "%1 = view [i0, 3 + i1] breaks the rule that a view stays within its operand");
}

TEST_F(VerifyTest, AReductionKeepsItsAxes) {
  EXPECT_EQ(verdict(sum(x, {1}), [](Node& node) { node.shape.pop_back(); }),
            "%1 = reduce Sum axes=[1] breaks the rule that reduced axes keep a size of 1");
}

TEST_F(VerifyTest, AProductHasOneDepth) {
  const Value other = builder.input(DType::Float32, {5, 3});
  EXPECT_EQ(verdict(matmul(x, w), [&](Node& node) { node.operands[1] = &other.node(); }),
            "%2 = matmul breaks the rule that a matmul's operands have one depth");
}

TEST_F(VerifyTest, OperandsComeFirst) {
  EXPECT_EQ(verdict(exp(x), [](Node& node) { node.operands[0] = &node; }),
            "an operand is not an earlier node of its program");
}

TEST_F(VerifyTest, NeitherVerifyingNorPrintingAddsAGuard) {
  const Program program = builder.finish({pad_axis(matmul(x, w), 0, 1, rows)});
  const int guards = tape.guard_count();
  const int nodes = tape.node_count();
  EXPECT_EQ(find_violation(program), std::nullopt);
  EXPECT_EQ(print(program),
            "%0 = input 0 : float32[s0,6]\n"
            "%1 = input 1 : float32[6,3]\n"
            "%2 = matmul %0, %1 : float32[s0,3]\n"
            "%3 = literal {0} : float32[]\n"
            "%4 = pad %2, %3 before=[1,0] : float32[2*s0 + 1,3]\n"
            "return %4\n");
  EXPECT_EQ(tape.guard_count(), guards);
  EXPECT_EQ(tape.node_count(), nodes);
}

}  // namespace
}  // namespace onnxfuse::ir
