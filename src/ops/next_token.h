#pragma once

#include "ops/operator.h"

namespace onnxfuse::ops {

/// The columns of the operator's settings.
enum class DrawSetting : uint8_t { Temperature, TopK, TopP, IsFirst, Count };

/// What a row gets whose logits are all NaN or -inf.
inline constexpr int64_t kNoToken = -1;

/// Takes logits; each row's settings and key; how many tokens any row's `top_k` leaves; and the
/// tokens that are never chosen, and never first. Gives [rows, 1] three ways, each more general and
/// more costly than the last: greedily, by temperature alone, and with `top_k` and `top_p`.
///
/// It is not in the table, for it is no part of what models may rely on.
const Operator& next_token_operator();

}  // namespace onnxfuse::ops
