// The public C++ API of onnxfuse.
#pragma once

#include "onnxfuse/batcher.h"
#include "onnxfuse/device.h"
#include "onnxfuse/dlpack.h"
#include "onnxfuse/dtype.h"
#include "onnxfuse/error.h"
#include "onnxfuse/generator.h"
#include "onnxfuse/profile.h"
#include "onnxfuse/provider.h"
#include "onnxfuse/report.h"
#include "onnxfuse/session.h"
#include "onnxfuse/state.h"
#include "onnxfuse/tensor.h"
