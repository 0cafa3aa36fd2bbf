#include "ops/window.h"

#include "ir/convolution.h"

namespace onnxfuse::ops {

std::vector<int64_t> per_axis(OpContext& op, std::string_view name, size_t count, int64_t least) {
  std::vector<int64_t> values = op.integers(name);
  if (values.empty()) values.assign(count, least);
  const auto is_valid = [&](int64_t value) { return value >= least && value <= INT32_MAX; };
  if (values.size() != count || !std::ranges::all_of(values, is_valid)) {
    op.reject("attribute {} is [{}]; for {}, it needs {} entries from {} to 2^31", quote(name),
              join(values, ","), op.describe(0), count, least);
  }
  return values;
}

Window::Window(OpContext& op, Dims size)
    : size(std::move(size)),
      conv{per_axis(op, "strides", rank(), 1),
           per_axis(op, "dilations", rank(), 1),
           {},
           op.positive("group", 1)} {
  const std::vector<int64_t> pads = per_axis(op, "pads", 2 * this->size.size(), 0);
  conv.before.assign(pads.begin(), pads.begin() + rank());
  after.assign(pads.begin() + rank(), pads.end());
}

void Window::share_padding(OpContext& op, int axis, Dim total) {
  conv.before[axis] = op.text("auto_pad", "") == "SAME_UPPER" ? total / 2 : total - total / 2;
  after[axis] = total - conv.before[axis];
}

Window& Window::place(OpContext& op, const Dims& image) {
  const std::string padding = op.text("auto_pad", "NOTSET");
  for (int axis = 0; axis < rank(); ++axis) {
    const Dim stride = conv.strides[axis];
    if (padding.starts_with("SAME")) {
      counts.push_back(divide_up(image[axis], stride));
      share_padding(op, axis, max((counts[axis] - 1) * stride + reach(axis) - image[axis], 0));
      continue;
    }
    if (padding == "VALID") share_padding(op, axis, 0);
    const Dim room = conv.before[axis] + image[axis] + after[axis] - reach(axis);
    // A window that would begin in the padding behind the image does not count.
    counts.push_back(op.flag("ceil_mode") ? min(divide_up(room, stride) + 1,
                                                divide_up(conv.before[axis] + image[axis], stride))
                                          : room / stride + 1);
    if (counts[axis] < 1) {
      op.reject("its window spans {} on spatial axis {}, more than the {} of the padded image",
                reach(axis).text(), axis, (room + reach(axis)).text());
    }
  }
  return *this;
}

Dims filter_window(OpContext& op, int filters) {
  Dims size = spatial_sizes(op.input(filters, op.input_of_rank_at_least(0, 3).rank()));
  const std::vector<int64_t> declared = op.integers("kernel_shape");
  if (product(size) == 0 || (!declared.empty() && size != Dims(declared.begin(), declared.end()))) {
    op.reject("{}, must have a window that is not empty and agrees with kernel_shape",
              op.describe(filters));
  }
  return size;
}

Window convolution_window(OpContext& op, int filters) {
  Window window(op, filter_window(op, filters));
  const Dim groups = window.conv.groups;
  if (op.input(0).size(1) != op.input(filters).size(1) * groups ||
      op.input(filters).size(0) % groups != 0) {
    op.reject("the channels of {}, do not suit {}, with group={}", op.describe(0),
              op.describe(filters), groups.text());
  }
  return window.place(op, spatial_sizes(op.input(0)));
}

Value convolve_channels_first(Value image, Value filters, const Window& window) {
  return channels_first(
      convolve(channels_last(image), channels_last(filters), window.conv, window.counts));
}

}  // namespace onnxfuse::ops
