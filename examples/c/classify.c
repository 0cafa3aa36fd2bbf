/* Runs the demo model on a few tokens.
 *
 *   cc classify.c $(pkg-config --cflags --libs onnxfuse) -o classify
 *   ./classify examples/demo/model.onnx
 */

#include <onnxfuse/c_api.h>
#include <stdio.h>
#include <stdlib.h>

static void check(onnxfuse_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", onnxfuse_error_message(error));
  onnxfuse_error_free(error);
  exit(1);
}

int main(int count, char** arguments) {
  if (count != 2) {
    fputs("usage: classify MODEL\n", stderr);
    return 2;
  }
  const char* options[] = {"threads=2", NULL};
  onnxfuse_session* session;
  check(onnxfuse_session_open(arguments[1], options, &session));

  int64_t ids[] = {3, 14, 15, 92};
  const int64_t shape[] = {1, 4};
  onnxfuse_tensor_view view = {.type = "int64", .rank = 2, .shape = shape, .data = ids};
  onnxfuse_tensor* tokens;
  check(onnxfuse_tensor_wrap(&view, &tokens));

  const onnxfuse_feed feed = {"tokens", tokens};
  onnxfuse_tensor* probabilities;
  check(onnxfuse_session_run(session, &feed, 1, NULL, &probabilities, 1, NULL));
  check(onnxfuse_tensor_get_view(probabilities, &view));
  printf("onnxfuse %s\n", onnxfuse_version());
  for (int64_t i = 0; i < view.shape[1]; ++i) printf("%g\n", ((const float*)view.data)[i]);

  onnxfuse_tensor_free(probabilities);
  onnxfuse_tensor_free(tokens);
  onnxfuse_session_free(session);
  return 0;
}
