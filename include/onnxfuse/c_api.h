/* The C API, for any language that can call C.
 *
 * A function that can fail returns an error, which the caller frees, or NULL if all went well. It
 * writes its results only then. Each handle has a function that frees it, and takes NULL too.
 * Options are a list of "name=value" that ends with NULL; the list itself may be NULL.
 */
#ifndef ONNXFUSE_C_API_H
#define ONNXFUSE_C_API_H

/* NOLINTBEGIN(modernize-use-using) */

#include <stddef.h>
#include <stdint.h>

#include "onnxfuse/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As in "0.1.0". */
ONNXFUSE_API const char* onnxfuse_version(void);

/* Errors */

typedef struct onnxfuse_error onnxfuse_error;

/* One for each class in error.h. */
typedef enum {
  ONNXFUSE_ERROR_OTHER = 1,
  ONNXFUSE_ERROR_MODEL = 2,
  ONNXFUSE_ERROR_UNSUPPORTED = 3,
  ONNXFUSE_ERROR_INPUT = 4,
  ONNXFUSE_ERROR_DEVICE = 5,
  ONNXFUSE_ERROR_OUT_OF_MEMORY = 6,
  ONNXFUSE_ERROR_CANCELLED = 7,
  ONNXFUSE_ERROR_DEADLINE = 8
} onnxfuse_error_kind;

ONNXFUSE_API onnxfuse_error_kind onnxfuse_error_get_kind(const onnxfuse_error* error);
/* UTF-8, which lasts as long as the error. */
ONNXFUSE_API const char* onnxfuse_error_message(const onnxfuse_error* error);
ONNXFUSE_API void onnxfuse_error_free(onnxfuse_error* error);

/* Tensors */

typedef struct onnxfuse_tensor onnxfuse_tensor;

/* What lasts as long as the tensor that it describes. */
typedef struct {
  const char* type;   /* As NumPy names it, such as "float32". */
  const char* device; /* "cpu" or "cuda:N". */
  size_t rank;
  const int64_t* shape;
  const int64_t* strides; /* In elements. */
  void* data;
} onnxfuse_tensor_view;

/* Refers to the caller's memory, which must last for as long as runs use it. Strides may be NULL
 * for dense memory in row-major order, and the device for the host. */
ONNXFUSE_API onnxfuse_error* onnxfuse_tensor_wrap(const onnxfuse_tensor_view* view,
                                                  onnxfuse_tensor** tensor);
ONNXFUSE_API onnxfuse_error* onnxfuse_tensor_get_view(const onnxfuse_tensor* tensor,
                                                      onnxfuse_tensor_view* view);
/* A dense tensor on that device: a finished copy, unless this one will do. */
ONNXFUSE_API onnxfuse_error* onnxfuse_tensor_to(const onnxfuse_tensor* tensor, const char* device,
                                                onnxfuse_tensor** result);
/* Makes a cudaStream_t wait for the run that gave this GPU tensor. Call it before using the
 * tensor's memory there. */
ONNXFUSE_API onnxfuse_error* onnxfuse_tensor_use_on(const onnxfuse_tensor* tensor, void* stream);
ONNXFUSE_API void onnxfuse_tensor_free(onnxfuse_tensor* tensor);

/* DLPack, whose own header defines these. Nothing is copied. */
struct DLManagedTensor;
struct DLManagedTensorVersioned;

/* These take `managed` over, even if they fail. */
ONNXFUSE_API onnxfuse_error* onnxfuse_tensor_from_dlpack(struct DLManagedTensorVersioned* managed,
                                                         onnxfuse_tensor** tensor);
ONNXFUSE_API onnxfuse_error* onnxfuse_tensor_from_unversioned_dlpack(
    struct DLManagedTensor* managed, onnxfuse_tensor** tensor);

/* The result keeps the memory until its deleter is called. */
ONNXFUSE_API onnxfuse_error* onnxfuse_tensor_to_dlpack(const onnxfuse_tensor* tensor,
                                                       struct DLManagedTensorVersioned** managed);
ONNXFUSE_API onnxfuse_error* onnxfuse_tensor_to_unversioned_dlpack(
    const onnxfuse_tensor* tensor, struct DLManagedTensor** managed);

typedef struct {
  const char* name;
  const onnxfuse_tensor* tensor;
} onnxfuse_feed;

/* Sessions. Any number of threads may use one at once. */

typedef struct onnxfuse_session onnxfuse_session;

/* An input or output, as the model declares it. */
typedef struct {
  const char* name;
  const char* type;
  int rank;                      /* -1 if it is unknown. */
  const int64_t* shape;          /* -1 for an axis that is dynamic. */
  const char* const* axis_names; /* "" for one that has no name. */
} onnxfuse_port;

/* What lasts as long as the session that it describes. */
typedef struct {
  const char* device;
  size_t input_count;
  const onnxfuse_port* inputs;
  size_t output_count;
  const onnxfuse_port* outputs;
} onnxfuse_session_info;

/* The options are device, threads, tf32, precision, weights, memory_limit and skip_padding. */
ONNXFUSE_API onnxfuse_error* onnxfuse_session_open(const char* path, const char* const* options,
                                                   onnxfuse_session** session);
ONNXFUSE_API onnxfuse_error* onnxfuse_session_from_bytes(const void* model, size_t bytes,
                                                         const char* const* options,
                                                         onnxfuse_session** session);
ONNXFUSE_API onnxfuse_error* onnxfuse_session_get_info(const onnxfuse_session* session,
                                                       onnxfuse_session_info* info);

/* Gives a tensor for each of `output_names`, or if that is NULL for each of the model's outputs.
 * The options are timeout, in seconds; stream, a cudaStream_t in decimal; and keep_on_device. */
ONNXFUSE_API onnxfuse_error* onnxfuse_session_run(const onnxfuse_session* session,
                                                  const onnxfuse_feed* feeds, size_t feed_count,
                                                  const char* const* output_names,
                                                  onnxfuse_tensor** results, size_t result_count,
                                                  const char* const* options);

/* Waits for all queued runs, and reports any fault that they found in their data. */
ONNXFUSE_API onnxfuse_error* onnxfuse_session_synchronize(const onnxfuse_session* session);
ONNXFUSE_API void onnxfuse_session_free(onnxfuse_session* session);

/* Generation. Any number of threads may use a generator at once, and one a generation. */

typedef struct onnxfuse_generator onnxfuse_generator;
typedef struct onnxfuse_generation onnxfuse_generation;

/* The options are a session's, and max_length, max_batch and kept_caches. */
ONNXFUSE_API onnxfuse_error* onnxfuse_generator_open(const char* path, const char* const* options,
                                                     onnxfuse_generator** generator);

/* The options are temperature, top_k, top_p, seed and stop, which is any number of tokens with
 * commas between them. Only an encoder-decoder takes feeds. */
ONNXFUSE_API onnxfuse_error* onnxfuse_generator_generate(
    const onnxfuse_generator* generator, const int64_t* prompt, size_t prompt_length,
    int64_t max_new_tokens, const onnxfuse_feed* encoder_feeds, size_t feed_count,
    const char* const* options, onnxfuse_generation** generation);

/* Its generations go on. */
ONNXFUSE_API void onnxfuse_generator_free(onnxfuse_generator* generator);

/* Gives -1 once the answer has ended. */
ONNXFUSE_API onnxfuse_error* onnxfuse_generation_next(onnxfuse_generation* generation,
                                                      int64_t* token);
/* Cancels the rest of the answer. */
ONNXFUSE_API void onnxfuse_generation_free(onnxfuse_generation* generation);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-use-using) */

#endif
