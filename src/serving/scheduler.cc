#include "serving/scheduler.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "core/storage.h"
#include "core/util.h"

namespace onnxfuse::serving {
namespace {

// Long enough for products to run near their peak, and short enough that other requests keep
// moving.
constexpr int64_t kChunkTokens = 256;

}  // namespace

Scheduler::Scheduler(const Decoder& decoder, const GeneratorOptions& options)
    : decoder_(decoder),
      options_(options),
      kept_(decoder.takes_chunks() && decoder.encoder() == nullptr ? options.kept_caches : 0) {}

void Scheduler::take_turn() {
  const auto attempt = [&](const std::vector<RequestPtr>& requests, auto action) {
    try {
      action();
    } catch (...) {
      for (const RequestPtr& request : requests) request->fail_with(std::current_exception());
    }
  };
  if (!batches_.empty() && !batches_.front().under_way.empty())
    return attempt(batches_.front().requests, [&] { step_ahead(batches_.front()); });
  regroup();
  admit();
  const auto reader =
      std::ranges::find_if(batches_, [](const Batch& batch) { return batch.unread() > 0; });
  if (reader != batches_.end()) attempt(reader->requests, [&] { read_prompt(*reader); });
  regroup();
  for (Batch& batch : batches_) {
    if (batch.unread() == 0) attempt(std::vector(batch.requests), [&] { step(batch); });
  }
}

// Requests that are over leave, and those that can share a run become one batch.
void Scheduler::regroup() {
  const auto can_join = [&](const Batch& batch) {
    return decoder_.can_batch() && !batch.stays_alone && batch.unread() == 0 &&
           batch.cache.lengths[0] > 0;
  };
  const auto has_leaver = [](const Batch& batch) {
    return std::ranges::any_of(batch.requests, &Request::is_over);
  };
  const bool merges = std::ranges::count_if(batches_, [&](const Batch& batch) {
                        return can_join(batch) && (batch.requests.size() > 1 || !has_leaver(batch));
                      }) > 1;

  std::list<Batch> dissolved;
  for (auto batch = batches_.begin(); batch != batches_.end();) {
    const auto current = batch++;
    if (current->requests.empty() || has_leaver(*current) || (merges && can_join(*current)))
      dissolved.splice(dissolved.end(), batches_, current);
  }

  std::vector<Cache::Part> parts;
  std::vector<RequestPtr> staying;
  try {
    for (Batch& batch : dissolved) {
      for (int row = 0; row < length(batch.requests); ++row) {
        const RequestPtr& request = batch.requests[row];
        if (!request->is_over()) {
          parts.push_back(batch.cache.whole_row(row));
          staying.push_back(request);
        } else if (kept_.is_wanted() && !request->error) {
          kept_.add(batch.requests.size() == 1 ? std::move(batch.cache)
                                               : Cache::of(std::array{batch.cache.whole_row(row)}),
                    request->tokens);
        }
      }
    }
    if (!parts.empty()) batches_.push_front({Cache::of(parts), staying});
  } catch (...) {
    for (const Batch& batch : dissolved) {
      for (const RequestPtr& request : batch.requests) {
        if (!request->is_over()) request->fail_with(std::current_exception());
      }
    }
  }
}

void Scheduler::admit() {
  std::erase_if(waiting_, std::mem_fn(&Request::is_over));
  int64_t served = 0;
  for (const Batch& batch : batches_) served += std::ssize(batch.requests);
  for (; served < options_.max_batch && !waiting_.empty(); ++served, waiting_.pop_front()) {
    const RequestPtr& request = waiting_.front();
    try {
      std::optional<Cache> cache =
          kept_.take(std::span(request->tokens).first(request->tokens.size() - 1));
      if (cache) stats_.reused_tokens += cache->lengths[0];
      batches_.push_back(
          {cache ? std::move(*cache) : decoder_.start(std::exchange(request->encoder_inputs, {})),
           {request}});
    } catch (...) {
      request->fail_with(std::current_exception());
    }
  }
}

std::optional<Tensor> Scheduler::advance(Batch& batch, const Tensor& tokens,
                                         std::span<const Draw> draws, bool waits) {
  const int64_t before = batch.cache.states.in_place_updates();
  std::optional<Tensor> drawn = decoder_.advance(batch.cache, tokens, draws, waits);
  stats_.in_place_updates += batch.cache.states.in_place_updates() - before;
  return drawn;
}

void Scheduler::read_prompt(Batch& batch) {
  const int64_t chunks = decoder_.takes_chunks() ? ceil_div(batch.unread(), kChunkTokens) : 1;
  const int64_t count = ceil_div(batch.unread(), chunks);
  const auto first = batch.requests[0]->tokens.begin() + batch.cache.lengths[0];
  advance(batch, Tensor::from(std::vector(first, first + count), {1, count}), {}, true);
  ++stats_.prompt_chunks;
}

// So that only the request that is at fault fails. A failed run has left their caches as they were.
void Scheduler::isolate(Batch& batch) {
  for (int row = 0; row < length(batch.requests); ++row)
    batches_.push_back(
        {Cache::of(std::array{batch.cache.whole_row(row)}), {batch.requests[row]}, true});
  batch.requests.clear();
}

void Scheduler::step(Batch& batch) {
  if (may_run_ahead(batch) && step_ahead(batch)) return;
  try {
    end_step(batch, begin_step(batch, true), true);
  } catch (const InputError&) {
    if (batch.requests.size() == 1) throw;
    isolate(batch);
  }
}

// Whether the batch is likely to stay as it is for the next step and the one after.
bool Scheduler::may_run_ahead(const Batch& batch) const {
  const auto goes_on = [&](const RequestPtr& request) {
    return !request->is_over() && request->answer_length() + 1 < request->max_new_tokens &&
           std::ssize(request->tokens) + 1 < options_.max_length.value_or(INT64_MAX);
  };
  return decoder_.can_run_ahead() && batches_.size() == 1 && !batch.has_faulted &&
         batch.cache.lengths[0] > 0 &&
         (waiting_.empty() || std::ssize(batch.requests) >= options_.max_batch) &&
         std::ranges::all_of(batch.requests, goes_on);
}

// Queues the step after the next before it waits, so that the device never waits for the host. A
// fault may then be of either, so both are taken back, to be run one at a time.
bool Scheduler::step_ahead(Batch& batch) {
  const size_t wanted = may_run_ahead(batch) ? 2 : 1;
  std::optional<Tensor> tokens;
  try {
    while (batch.under_way.size() < wanted) batch.under_way.push_back(begin_step(batch, false));
    tokens = batch.under_way.front().to(Device::cpu());
    decoder_.session().check_faults();
  } catch (const InputError&) {
    for (; !batch.under_way.empty(); batch.under_way.pop_back()) batch.cache.take_back_step();
    batch.has_faulted = true;
    return false;
  } catch (...) {
    batch.under_way.clear();
    throw;
  }
  batch.under_way.pop_front();
  end_step(batch, *tokens, wanted == 1);
  return true;
}

Tensor Scheduler::begin_step(Batch& batch, bool waits) {
  const std::vector<Draw> draws = map_to_vector(batch.requests, [&](const RequestPtr& request) {
    return Draw{&request->sampling, request->answer_length() + std::ssize(batch.under_way)};
  });
  const auto last_token = [](const RequestPtr& request) { return request->tokens.back(); };
  const Tensor tokens =
      batch.under_way.empty()
          ? Tensor::from(map_to_vector(batch.requests, last_token), {std::ssize(draws), 1})
          : batch.under_way.back();
  return *advance(batch, tokens, draws, waits);
}

// Unless the step `is_last` under way, the cache has its tokens already, and so must each request.
void Scheduler::end_step(Batch& batch, const Tensor& tokens, bool is_last) {
  ++stats_.steps;
  stats_.largest_batch = std::max<int64_t>(stats_.largest_batch, std::ssize(batch.requests));
  const std::vector<double> drawn = tokens.to(Device::cpu()).to_doubles();
  for (size_t row = 0; row < drawn.size(); ++row) {
    Request& request = *batch.requests[row];
    try {
      if (!is_last || !request.is_over()) give_token(request, static_cast<int64_t>(drawn[row]));
    } catch (const InputError&) {
      request.fail_with(std::current_exception());
    }
  }
}

void Scheduler::give_token(Request& request, int64_t token) {
  check_drawn(token);
  request.tokens.push_back(token);
  ++stats_.generated_tokens;

  const int64_t total = std::ssize(request.tokens);
  request.has_ended = request.answer_length() == request.max_new_tokens ||
                      contains(request.stop, request.tokens.back());
  if (!request.has_ended && total == options_.max_length) {
    fail<InputError>(
        "the cache is full: the prompt's {} tokens and {} new ones have reached the greatest "
        "length, {}",
        request.prompt_length, request.answer_length(), total);
  }
}

}  // namespace onnxfuse::serving
