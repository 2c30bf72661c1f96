#include "client/cli/sketch.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace calibrant::cli {
namespace {

constexpr int kColumns = 64;
constexpr int kRows = 6;
constexpr const char* kEighths[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};

}  // namespace

std::string Sketch(const Bins& bins, const std::optional<Range>& range) {
  const double low = bins.values.front();
  const double high = bins.values.back();
  const double width = (high - low) / kColumns;
  std::array<double, kColumns> counts = {};
  for (size_t i = 0; i < bins.values.size(); ++i) {
    const int column = width > 0 ? static_cast<int>((bins.values[i] - low) / width) : kColumns / 2;
    counts[std::min(column, kColumns - 1)] += bins.counts[i];
  }

  const double tallest = std::log1p(std::ranges::max(counts));
  std::string text;
  for (int row = kRows - 1; row >= 0; --row) {
    std::string line = "  ";
    for (const double count : counts) {
      const auto eighths = static_cast<int>(std::ceil(std::log1p(count) / tallest * kRows * 8));
      line += kEighths[std::clamp(eighths - row * 8, 0, 8)];
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }

  const bool marked = range && !range->per_channel;
  text += "  ";
  for (int column = 0; column < kColumns; ++column) {
    const double centre = low + (column + 0.5) * width;
    text += marked && range->min[0] <= centre && centre <= range->max[0] ? "━" : "┄";
  }
  return text + fmt::format("\n  {:<12.4g}{:^{}}{:>12.4g}\n", low,
                            marked ? "log counts; ━ is in range" : "log counts", kColumns - 24,
                            high);
}

}  // namespace calibrant::cli
