#pragma once

#define ONNXFUSE_API __attribute__((visibility("default")))
