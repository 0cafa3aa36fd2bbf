#include "serving/scheduler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/fail.h"
#include "core/storage.h"
#include "core/util.h"

namespace onnxfuse::serving {
namespace {

// Long enough for products to run near their peak, and short enough that other requests keep
// moving.
constexpr int64_t kChunkTokens = 256;

std::vector<float> every_value_of(DType half) {
  std::vector<uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  const std::vector<double> values =
      Tensor::wrap(half, {std::ssize(bits)}, bits.data()).to_doubles();
  return {values.begin(), values.end()};
}

std::vector<float> as_floats(const Tensor& logits) {
  if (logits.dtype() == DType::Float32) {
    const std::span values = logits.values<float>();
    return {values.begin(), values.end()};
  }
  if (!is_half(logits.dtype()))
    return map_to_vector(logits.to_doubles(), [](double x) { return static_cast<float>(x); });
  static const std::array kValues{every_value_of(DType::Float16), every_value_of(DType::BFloat16)};
  const std::vector<float>& values = kValues[logits.dtype() == DType::Float16 ? 0 : 1];
  return map_to_vector(std::span(static_cast<const uint16_t*>(logits.data()), logits.size()),
                       [&](uint16_t bits) { return values[bits]; });
}

}  // namespace

Scheduler::Scheduler(const Decoder& decoder, const ModelFolder& folder,
                     const GeneratorOptions& options)
    : decoder_(decoder),
      folder_(folder),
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

std::optional<Tensor> Scheduler::advance(Batch& batch, std::span<const int64_t> tokens,
                                         bool wants_logits) {
  const int64_t before = batch.cache.states.in_place_updates();
  std::optional<Tensor> logits = decoder_.advance(batch.cache, tokens, wants_logits);
  stats_.in_place_updates += batch.cache.states.in_place_updates() - before;
  return logits;
}

void Scheduler::read_prompt(Batch& batch) {
  const int64_t chunks = decoder_.takes_chunks() ? ceil_div(batch.unread(), kChunkTokens) : 1;
  advance(batch,
          std::span(batch.requests[0]->tokens)
              .subspan(batch.cache.lengths[0], ceil_div(batch.unread(), chunks)),
          false);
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
  std::optional<Tensor> logits;
  try {
    logits =
        advance(batch,
                map_to_vector(batch.requests,
                              [](const RequestPtr& request) { return request->tokens.back(); }),
                true);
  } catch (const InputError&) {
    if (batch.requests.size() == 1) throw;
    return isolate(batch);
  }
  ++stats_.steps;
  stats_.largest_batch = std::max<int64_t>(stats_.largest_batch, std::ssize(batch.requests));
  for (int64_t row = 0; const RequestPtr& request : batch.requests) {
    try {
      choose_token(*request, Storage::slice(*logits, 0, row++, 1));
    } catch (const InputError&) {
      request->fail_with(std::current_exception());
    }
  }
}

void Scheduler::choose_token(Request& request, const Tensor& logits) {
  std::vector<float> values = as_floats(logits);
  const auto suppress = [&](const std::vector<int64_t>& tokens) {
    for (const int64_t token : tokens) {
      if (token >= 0 && token < std::ssize(values)) values[token] = -HUGE_VALF;
    }
  };
  suppress(folder_.suppressed_tokens);
  if (std::ssize(request.tokens) == request.prompt_length)
    suppress(folder_.suppressed_first_tokens);
  request.tokens.push_back(request.sampler.choose(values));
  ++stats_.generated_tokens;

  const int64_t total = std::ssize(request.tokens);
  request.has_ended = total - request.prompt_length == request.max_new_tokens ||
                      contains(request.stop, request.tokens.back());
  if (!request.has_ended && total == options_.max_length) {
    fail<InputError>(
        "the cache is full: the prompt's {} tokens and {} new ones have reached the greatest "
        "length, {}",
        request.prompt_length, total - request.prompt_length, total);
  }
}

}  // namespace onnxfuse::serving
