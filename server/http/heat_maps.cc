#include "server/http/heat_maps.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <optional>
#include <tuple>

#include "server/http/usual_peak.h"

namespace calibrant {
namespace {

constexpr int64_t kMaxColumns = 128;
constexpr size_t kMaxSourceRows = 32;

// A cell shows how large the values were, or else a kind of symptom that size does not show.
struct Cell {
  std::optional<double> peak;
  std::optional<IncidentKind> kind;
};

class Columns {
 public:
  // Rows of a power of two, like the points of a history.
  explicit Columns(StepRange range) : range_(range) {
    while ((range.last >> shift_) - (range.first >> shift_) >= kMaxColumns) ++shift_;
  }

  std::vector<Cell> NewRow() const { return std::vector<Cell>(size()); }

  // The cells that these steps touch.
  std::span<Cell> Of(std::vector<Cell>& row, int64_t first, int64_t last) const {
    first = std::max(first, range_.first);
    last = std::min(last, range_.last);
    if (first > last) return {};
    return {row.begin() + IndexOf(first), row.begin() + IndexOf(last) + 1};
  }

  Json MapOf(Json rows) const {
    return {{"first_step", range_.first >> shift_ << shift_},
            {"steps_in_column", int64_t{1} << shift_},
            {"column_count", size()},
            {"rows", std::move(rows)}};
  }

 private:
  int64_t IndexOf(int64_t step) const { return (step >> shift_) - (range_.first >> shift_); }
  int64_t size() const { return std::max<int64_t>(IndexOf(range_.last) + 1, 0); }

  StepRange range_;
  int shift_ = 0;
};

void Paint(std::span<Cell> cells, const Spread& values, std::optional<IncidentKind> kind) {
  for (Cell& cell : cells) {
    if (values.count > 0) cell.peak = std::max(cell.peak.value_or(0), values.peak());
    if (kind && kind != IncidentKind::kSpike)
      cell.kind = std::min(cell.kind.value_or(*kind), *kind);
  }
}

Json CellsJson(std::span<const Cell> cells, double usual_peak) {
  Json json = Json::array();
  for (const Cell& cell : cells) {
    json.push_back(cell.kind   ? Json(NameOf(*cell.kind))
                   : cell.peak ? Json(std::round(*cell.peak / usual_peak * 1000) / 1000)
                               : Json());
  }
  return json;
}

struct SourceRow {
  // How far its furthest cell lies from the usual.
  double Oddness(double usual_peak) const {
    double oddness = 0;
    for (const Cell& cell : cells) {
      if (cell.kind) return std::numeric_limits<double>::max();
      if (cell.peak) oddness = std::max(oddness, std::abs(std::log(*cell.peak / usual_peak)));
    }
    return oddness;
  }

  // Rank 2 comes before rank 10.
  auto Place() const {
    const auto rank = labels->find("rank");
    const std::string_view text = rank == labels->end() ? "" : std::string_view(rank->second);
    return std::tuple<size_t, std::string_view, const Labels&>(text.size(), text, *labels);
  }

  const Labels* labels;
  std::vector<Cell> cells;
};

}  // namespace

Json MapOfLayers(std::span<const LayerSteps> layers, StepRange range) {
  StepRange seen = {std::numeric_limits<int64_t>::max(), 0};
  for (const LayerSteps& layer : layers) {
    if (layer.points.empty()) continue;
    seen = {std::min(seen.first, layer.points.front().step),
            std::max(seen.last, layer.points.back().last_step)};
  }
  const Columns columns({std::max(range.first, seen.first), std::min(range.last, seen.last)});
  Json rows = Json::array();
  for (const LayerSteps& layer : layers) {
    std::vector<Cell> cells = columns.NewRow();
    std::vector<double> peaks;
    for (const StepPoint& point : layer.points) {
      const auto kind =
          point.non_finite_count > 0 ? std::optional(IncidentKind::kNonFinite) : std::nullopt;
      Paint(columns.Of(cells, point.step, point.last_step), point.values, kind);
      peaks.push_back(point.values.peak());
    }
    for (const Symptom& each : layer.symptoms) {
      if (each.finding.kind() != IncidentKind::kNonFinite)
        Paint(columns.Of(cells, each.step, each.last_step), {}, each.finding.kind());
    }
    rows.push_back(
        {{"name", layer.name}, {"cells", CellsJson(cells, UsualPeak(std::move(peaks)))}});
  }
  return columns.MapOf(std::move(rows));
}

Json MapOfSources(const Monitor& monitor, std::span<const Symptom> symptoms,
                  const Incident& incident) {
  const Columns columns(
      {std::max<int64_t>(incident.step - Landmarks::kReach, 0), incident.step + Landmarks::kReach});
  std::vector<SourceRow> sources;
  std::vector<double> peaks;
  for (const auto& [labels, track] : monitor.state().tracks) {
    SourceRow source = {&labels, columns.NewRow()};
    bool has_cells = false;
    for (const SourceLevel& level : track.levels) {
      const std::span<Cell> cells = columns.Of(source.cells, level.step, level.step);
      Paint(cells, level.values, level.flaw);
      has_cells |= !cells.empty();
      if (!cells.empty() && !level.flaw) peaks.push_back(level.values.peak());
    }
    for (const Symptom& each : symptoms) {
      if (each.finding.kind() == IncidentKind::kDivergentSource && each.labels == labels)
        Paint(columns.Of(source.cells, each.step, each.last_step), {}, each.finding.kind());
    }
    if (has_cells) sources.push_back(std::move(source));
  }

  const double usual_peak = UsualPeak(std::move(peaks));
  const size_t source_count = sources.size();
  std::ranges::stable_sort(sources, std::greater(), [&](const SourceRow& each) {
    return std::pair(*each.labels == incident.labels, each.Oddness(usual_peak));
  });
  sources.resize(std::min(source_count, kMaxSourceRows));
  std::ranges::sort(sources, {}, &SourceRow::Place);
  Json rows = Json::array();
  for (const SourceRow& source : sources)
    rows.push_back({{"labels", *source.labels}, {"cells", CellsJson(source.cells, usual_peak)}});
  Json map = columns.MapOf(std::move(rows));
  map["source_count"] = source_count;
  return map;
}

}  // namespace calibrant
