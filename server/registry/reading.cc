#include "server/registry/reading.h"

#include <cmath>

#include "kernels/ranges/range.h"

namespace calibrant {
namespace {

double IfAny(const WeightedMoments& moments, double value) {
  return moments.count > 0 ? value : std::nan("");
}

ChannelStats ChannelStatsOf(const Digest& digest) {
  ChannelStats stats;
  for (const WeightedMoments& channel : digest.channels) {
    stats.count.push_back(channel.count);
    stats.mean.push_back(IfAny(channel, channel.mean));
    stats.std.push_back(IfAny(channel, channel.std()));
    stats.min.push_back(static_cast<float>(IfAny(channel, channel.min)));
    stats.max.push_back(static_cast<float>(IfAny(channel, channel.max)));
    stats.nan_count.push_back(channel.nan_count);
    stats.inf_count.push_back(channel.inf_count);
    stats.excluded_count.push_back(channel.excluded_count);
  }
  return stats;
}

Bins BinsOf(const Digest& digest) {
  Bins bins;
  digest.TotalHistogram().ForEachBin([&](int bin, double count) {
    bins.values.push_back(BinValue(bin));
    bins.counts.push_back(count);
  });
  return bins;
}

}  // namespace

Stats StatsOf(const Reading& reading, const Recipe& recipe, int64_t channel_count) {
  const auto& [record, digest] = reading;
  const WeightedMoments& total = digest.total;
  Stats stats = {.name = record.name,
                 .count = total.count,
                 .mean = IfAny(total, total.mean),
                 .std = IfAny(total, total.std()),
                 .min = static_cast<float>(IfAny(total, total.min)),
                 .max = static_cast<float>(IfAny(total, total.max)),
                 .nan_count = total.nan_count,
                 .inf_count = total.inf_count,
                 .excluded_count = total.excluded_count,
                 .late_count = record.late_count,
                 .last_step = record.last_step,
                 .range = FindRange(recipe, digest, channel_count),
                 .settings = record.settings,
                 .recipe = recipe};
  if (record.settings.axis && !digest.channels.empty()) stats.channels = ChannelStatsOf(digest);
  if (!digest.histograms.empty()) stats.histogram = BinsOf(digest);
  return stats;
}

}  // namespace calibrant
