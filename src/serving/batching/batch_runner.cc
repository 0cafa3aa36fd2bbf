#include "serving/batching/batch_runner.h"

#include <bit>

#include "core/util.h"
#include "serving/batching/joining.h"

namespace onnxfuse::batching {
namespace {

constexpr int64_t kLeastRoundedLength = 16;

// 1, 2, 3, 4, 6, 8, 12 and so on.
int64_t next_round_size(int64_t size) {
  return round_up(size, std::max<int64_t>(std::bit_floor<uint64_t>(size) / 2, 1));
}

bool holds(const Tensor& whole, int64_t rows, const Shape& corner) {
  return std::ranges::equal(corner, whole.shape(), std::less_equal{}) && whole.shape()[0] == rows;
}

}  // namespace

BatchRunner::Tally BatchRunner::run(std::span<const RequestPtr> batch,
                                    const std::function<void()>& poll) {
  poll_ = &poll;
  tally_ = {};
  serve(map_to_vector(batch, std::mem_fn(&RequestPtr::get)));
  return tally_;
}

// A batch that fails is halved until its bad requests are alone.
void BatchRunner::serve(Requests requests) {
  const Deadline now = Deadline::clock::now();
  std::erase_if(requests, [&](Request* request) {
    return (request->error = request->reason_to_drop(now)) != nullptr;
  });
  if (requests.empty()) return;
  if (requests.size() == 1 && (!rounds_sizes_ || requests[0]->kind.empty()))
    return run_alone(*requests[0]);

  Requests joined;
  std::vector<ResultShapes::Shapes> shapes;
  const RunOptions options{.output_names = requests[0]->options.output_names,
                           .stream = lane_.stream()};
  for (Request* request : requests) {
    ResultShapes::Shapes own;
    try {
      own = result_shapes_.of(*request, options);
    } catch (const Error&) {
      request->error = std::current_exception();
      continue;
    }
    if (!own) {
      run_alone(*request);
      continue;
    }
    joined.push_back(request);
    shapes.push_back(std::move(own));
  }
  if (joined.empty()) return;

  Extent extent(*joined[0]);
  for (const Request* request : std::span(joined).subspan(1)) extent.include(*request);
  try {
    return run_together(joined, rounded(extent), shapes);
  } catch (const Error& error) {
    if (joined.size() == 1) return run_alone(*joined[0]);
    session_.log()(LogLevel::Info, "a batch of {} requests failed, and is halved: {}",
                   joined.size(), error.what());
  }
  const auto middle = joined.begin() + length(joined) / 2;
  serve({joined.begin(), middle});
  serve({middle, joined.end()});
}

RunOptions BatchRunner::options_for(std::span<Request* const> requests) const {
  const auto stop_if_unwanted = [this, requests] {
    if (*poll_) (*poll_)();
    const Deadline now = Deadline::clock::now();
    const auto is_wanted = [&](const Request* request) { return !request->reason_to_drop(now); };
    if (std::ranges::none_of(requests, is_wanted))
      std::rethrow_exception(requests[0]->reason_to_drop(now));
  };
  return {.output_names = requests[0]->options.output_names,
          .stream = lane_.stream(),
          .keep_on_device = false,
          .poll = stop_if_unwanted};
}

void BatchRunner::run_alone(Request& request) {
  const std::array alone{&request};
  try {
    request.results = runtime::tensors_of(session_.run(request.feeds, options_for(alone)));
    record(Extent(request), 1);
  } catch (const Error&) {
    request.error = std::current_exception();
  }
}

void BatchRunner::run_together(const Requests& requests, const Extent& extent,
                               std::span<const ResultShapes::Shapes> shapes) {
  lane_.rewind();
  const RunOptions options = options_for(requests);
  runtime::RunArguments arguments =
      session_.checker().arguments(join_requests(requests, extent, lane_), options);
  arguments.lane = &lane_;
  const std::vector<Tensor> results = runtime::tensors_of(session_.run(std::move(arguments), {}));

  for (int64_t first_row = 0, index = 0; Request* request : requests) {
    request->results.clear();
    for (const Shape& shape : *shapes[index++]) {
      const Tensor& whole = results[request->results.size()];
      if (!holds(whole, extent.rows, shape)) {
        fail<InputError>("a result of {} rows is {}, from which [{}] cannot be cut", extent.rows,
                         whole.describe(), join(shape, ","));
      }
      request->results.push_back(cut_out(whole, first_row, shape));
    }
    first_row += request->rows;
  }
  record(extent, length(requests));
}

// No axis is made longer than one that has run, for the model may have a limit, as on positions.
Extent BatchRunner::rounded(const Extent& exact) const {
  if (!rounds_sizes_) return exact;
  Extent extent = exact;
  extent.rows = std::max(std::min(next_round_size(exact.rows), bounds_.rows), exact.rows);
  for (size_t part = 0; part < extent.parts.size(); ++part) {
    const InputRule* rule = extent.parts[part].rule;
    Shape& shape = extent.shapes[part];
    if (rule->has_rows) shape[0] = extent.rows;
    for (int axis = 1; axis < length(shape); ++axis) {
      const auto longest = longest_.find({rule, axis});
      if (longest == longest_.end() || longest->second < shape[axis]) continue;
      shape[axis] =
          std::min(next_round_size(std::max(shape[axis], kLeastRoundedLength)), longest->second);
    }
  }
  return extent.positions() <= bounds_.positions ? extent : exact;
}

void BatchRunner::record(const Extent& extent, int64_t requests) {
  tally_ = {tally_.batches + 1, std::max(tally_.largest, requests)};
  for (size_t part = 0; rounds_sizes_ && part < extent.parts.size(); ++part) {
    const InputRule* rule = extent.parts[part].rule;
    for (int axis = 1; axis < length(extent.shapes[part]); ++axis) {
      if (!rule->pads(axis)) continue;
      int64_t& longest = longest_[{rule, axis}];
      longest = std::max(longest, extent.shapes[part][axis]);
    }
  }
}

}  // namespace onnxfuse::batching
