// What the sessions on one device have in common. Devices are kept apart, for each replaces a
// weight's elements by a form of its own.
#pragma once

#include "compiler/plan/constants.h"
#include "runtime/script/script.h"

namespace onnxfuse::runtime {

/// Makes each weight of a new script one with its equal in another session, if there is any.
/// Gives the bytes that this saves.
int64_t share_weights(const Script& script, Device device);

std::shared_ptr<compiler::Constants::Store> folded_constants_on(Device device);

}  // namespace onnxfuse::runtime
