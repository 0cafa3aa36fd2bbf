#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <memory>
#include <vector>

#include "serving/sampler.h"

namespace onnxfuse::serving {

/// One call of `generate`. Only the thread that runs the model touches it, but for `is_cancelled`.
struct Request {
  std::vector<int64_t> tokens;  // The prompt, and then the answer so far.
  int64_t prompt_length;
  int64_t max_new_tokens;
  std::vector<int64_t> stop;
  Sampling sampling;
  Feeds encoder_inputs;

  bool has_ended = false;
  std::exception_ptr error;
  std::atomic<bool> is_cancelled = false;

  int64_t answer_length() const { return std::ssize(tokens) - prompt_length; }
  bool is_over() const { return has_ended || is_cancelled; }
  void fail_with(std::exception_ptr cause) {
    error = std::move(cause);
    has_ended = true;
  }
};

/// What a caller may see of its request, between turns.
struct Mailbox {
  std::shared_ptr<Request> request;
  size_t delivered;  // Of the request's tokens.
  std::deque<int64_t> tokens;
  bool has_ended;
  std::exception_ptr error;

  void deliver() {
    for (; delivered < request->tokens.size(); ++delivered)
      tokens.push_back(request->tokens[delivered]);
    has_ended = request->has_ended;
    error = request->error;
  }
};

}  // namespace onnxfuse::serving
