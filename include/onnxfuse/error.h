#pragma once

#include <stdexcept>

#include "onnxfuse/export.h"

namespace onnxfuse {

/// The base of everything that onnxfuse throws. A session stays usable after any of them.
class ONNXFUSE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The model cannot be read, or breaks the ONNX standard.
class ONNXFUSE_API ModelError : public Error {
 public:
  using Error::Error;
};

/// The model may be valid, but it needs an operator, type or size that onnxfuse does not offer.
class ONNXFUSE_API UnsupportedError : public ModelError {
 public:
  using ModelError::ModelError;
};

/// The inputs or options of a call do not suit the model.
class ONNXFUSE_API InputError : public Error {
 public:
  using Error::Error;
};

/// A device, or a library that drives it, is missing or has failed.
class ONNXFUSE_API DeviceError : public Error {
 public:
  using Error::Error;
};

class ONNXFUSE_API OutOfMemoryError : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// The caller asked for a run or a request to stop.
class ONNXFUSE_API CancelledError : public Error {
 public:
  using Error::Error;
};

class ONNXFUSE_API DeadlineError : public CancelledError {
 public:
  using CancelledError::CancelledError;
};

/// A `Batcher` has as many requests waiting as it may. Try again later, or elsewhere.
class ONNXFUSE_API QueueFullError : public Error {
 public:
  using Error::Error;
};

}  // namespace onnxfuse
