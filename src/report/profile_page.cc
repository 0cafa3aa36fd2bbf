#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "onnxfuse/profile.h"
#include "report/page_parts.h"

namespace onnxfuse {
namespace {

std::string escaped(std::string_view text) {
  return join(text, "", [](char c) {
    return std::string_view("<>&\"'").find(c) == std::string_view::npos
               ? std::string(1, c)
               : fmt::format("&#{};", int{c});
  });
}

/// Maps whole powers of ten onto a stretch of the plot.
struct LogAxis {
  int lowest;
  int highest;
  double from;
  double to;

  double operator()(double value) const {
    return from +
           (to - from) * std::clamp((std::log10(value) - lowest) / (highest - lowest), 0.0, 1.0);
  }
};

std::string plot(const Profile& profile) {
  const double peak = profile.operations_per_second / 1e9;
  const double bandwidth = profile.bytes_per_second / 1e9;
  const int top = static_cast<int>(std::ceil(std::log10(1.5 * peak)));
  const LogAxis x{-2, 4, 70, 780};
  const LogAxis y{std::min(top - 5, static_cast<int>(std::log10(bandwidth)) - 2), top, 370, 10};

  std::string marks;
  for (int power = x.lowest; power <= x.highest; ++power) {
    marks += fmt::format(
        R"(<path class="grid" d="M{0:.1f} 10V370"/><text x="{0:.1f}" y="388">{1:g}</text>)",
        x(std::pow(10, power)), std::pow(10, power));
  }
  for (int power = y.lowest; power <= y.highest; ++power) {
    marks += fmt::format(
        R"(<path class="grid" d="M70 {0:.1f}H780"/><text class="side" x="64" y="{0:.1f}">{1:g}</text>)",
        y(std::pow(10, power)), std::pow(10, power));
  }
  marks += fmt::format(R"(<path class="roof" d="M70 {:.1f}L{:.1f} {:.1f}H780"/>)",
                       y(bandwidth * std::pow(10, x.lowest)), x(peak / bandwidth), y(peak));
  for (const TimedStep& step : profile.steps) {
    if (step.operations == 0 || step.bytes == 0 || step.seconds <= 0) continue;
    const auto operations = static_cast<double>(step.operations);
    marks += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="{:.1f}"><title>{}</title></circle>)",
        x(operations / static_cast<double>(step.bytes)), y(operations / step.seconds / 1e9),
        3 + 14 * std::sqrt(step.seconds / profile.seconds()), escaped(join(step.nodes, ", ")));
  }
  return marks;
}

std::string table_row(const TimedStep& step, double total_seconds) {
  return fmt::format(
      "<tr><td>{:.1f}<td>{:.1f}<td>{:.3f}<td>{:.3f}<td>{:.0f}<td>{}<td>{}<td>{}</tr>\n",
      step.seconds * 1e6, 100 * step.seconds / total_seconds, static_cast<double>(step.bytes) / 1e6,
      static_cast<double>(step.operations) / 1e6, 100 * step.roofline_share(), step.kind,
      escaped(step.schedule), escaped(join(step.nodes, ", ")));
}

}  // namespace

std::string Profile::html() const {
  const std::string summary = text().substr(0, text().find('\n'));
  const std::string rows =
      join(worst_first(), "", [&](const TimedStep& step) { return table_row(step, seconds()); });
  return fmt::format(fmt::runtime(page_parts::layout), fmt::arg("style", page_parts::style),
                     fmt::arg("script", page_parts::sorting), fmt::arg("summary", escaped(summary)),
                     fmt::arg("plot", plot(*this)), fmt::arg("rows", rows));
}

}  // namespace onnxfuse
