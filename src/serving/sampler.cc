#include "serving/sampler.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/fail.h"

namespace onnxfuse::serving {
namespace {

struct Candidate {
  float weight;  // A logit at first, and then a probability times some factor.
  int32_t token;
};

bool is_likelier(Candidate a, Candidate b) {
  return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
}

double total_of(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate candidate : candidates) total += candidate.weight;
  return total;
}

// The first at which the weights reach `mass`, or else the last.
auto reaching(std::vector<Candidate>& candidates, double mass) {
  return std::find_if(candidates.begin(), candidates.end() - 1,
                      [&](Candidate each) { return (mass -= each.weight) <= 0; });
}

void keep_nucleus(std::vector<Candidate>& candidates, double share) {
  // Those below this cannot make up the rest even together, so they need no sorting.
  const double total = total_of(candidates);
  const double least = total * (1 - share) / static_cast<double>(candidates.size());
  std::erase_if(candidates, [&](Candidate each) { return each.weight < least; });
  std::ranges::sort(candidates, is_likelier);
  candidates.erase(reaching(candidates, total * share) + 1, candidates.end());
}

}  // namespace

Sampler::Sampler(const GenerateOptions& options)
    : temperature_(options.temperature),
      top_k_(options.top_k),
      top_p_(options.top_p.value_or(1)),
      random_(options.seed ? *options.seed : std::random_device()()) {
  if (!std::isfinite(temperature_) || temperature_ < 0)
    fail<InputError>("temperature is {}; use 0 or more", temperature_);
  if (top_k_ && *top_k_ < 1)
    fail<InputError>("top_k is {}; use 1 or more, or leave it out", *top_k_);
  if (std::isnan(top_p_) || top_p_ <= 0 || top_p_ > 1)
    fail<InputError>("top_p is {}; use more than 0 and at most 1", top_p_);
}

int64_t Sampler::choose(std::span<const float> logits) {
  float best = -HUGE_VALF;
  for (const float logit : logits) {
    if (logit > best) best = logit;
  }
  if (best == -HUGE_VALF)
    fail<InputError>("the model's logits are all NaN or -inf, so no token can be chosen");
  if (temperature_ == 0 || best == HUGE_VALF)
    return std::ranges::find(logits, best) - logits.begin();

  std::vector<Candidate> candidates;
  candidates.reserve(logits.size());
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] > -HUGE_VALF) candidates.push_back({logits[token], token});
  }
  if (top_k_ && *top_k_ < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + *top_k_, is_likelier);
    candidates.resize(*top_k_);
  }
  for (Candidate& each : candidates)
    each.weight = std::exp(static_cast<float>((each.weight - best) / temperature_));
  if (top_p_ < 1) keep_nucleus(candidates, top_p_);

  // The standard's distributions differ between libraries, and its engines do not.
  const double uniform = static_cast<double>((random_() >> 11) + 1) * 0x1p-53;
  return reaching(candidates, uniform * total_of(candidates))->token;
}

}  // namespace onnxfuse::serving
