#include "kernels/summary/encoding.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cfloat>
#include <random>

#include "tests/support/summaries.h"

namespace calibrant {
namespace {

using namespace std::string_literals;

std::string Sealed(const std::string& body) {
  const uint64_t checksum = XXH64(body.data(), body.size(), 0);
  return body + std::string(reinterpret_cast<const char*>(&checksum), sizeof(checksum));
}

Summary Sample() {
  return SummaryOf({-FLT_MAX, kNan, 0, 1, kInf, FLT_MAX, 1e-40F, kNan}, {2, 1},
                   HistogramMode::kChannel);
}

// Worked out from docs/formats.md. Stored data depends on it: never change it.
TEST(EncodingTest, Version1IsTheseBytes) {
  const std::string bytes = Sealed(
      "CLBS\x01"                          // Magic and version.
      "\x01\x01"                          // One channel, one histogram.
      "\x02\x01\x00\x00"                  // Two values and a NaN.
      "\x00\x00\x80\x3F\x00\x00\x40\x40"  // Min 1, max 3.
      "\x00\x00\x00\x00\x00\x00\x00\x40"  // Mean 2.
      "\x00\x00\x00\x00\x00\x00\x00\x40"  // m2 2.
      "\x00\xFF\xFD\x02\x01"              // Skip 0x7F7F + 0x3F80 bins to 1.0.
      "\x00\xBF\x01\x01"                  // Skip 191 bins to 3.0.
      "\x00\x00"s);
  EXPECT_EQ(Encode(SummaryOf({1, 3, kNan})), bytes);
  EXPECT_TRUE(Must(DecodeSummary(bytes)) == SummaryOf({1, 3, kNan}));
}

TEST(EncodingTest, RoundTrips) {
  Summary huge = Sample();
  huge.channels[0].count = INT64_MAX;
  huge.histograms[0].Add(7, INT64_MAX);
  for (const Summary& summary : {Sample(), huge, Summary::Empty(3, HistogramMode::kNone)}) {
    EXPECT_TRUE(Must(DecodeSummary(Encode(summary))) == summary);
  }
  Digest digest;
  digest.Add(Sample(), 0.3, {});
  EXPECT_TRUE(Must(DecodeDigest(Encode(digest))) == digest);
}

TEST(EncodingTest, AMillionNormalValuesTakeUnderSixKilobytes) {
  std::mt19937 random(3);
  std::normal_distribution<float> normal;
  std::vector<float> values(1'000'000);
  for (float& value : values) value = normal(random);
  EXPECT_LT(Encode(SummaryOf(values)).size(), 6000);
}

TEST(EncodingTest, AnyDamageIsNoticed) {
  const std::string bytes = Encode(Sample());
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string flipped = bytes;
    flipped[i] ^= 0x10;
    EXPECT_EQ(DecodeSummary(flipped).status().code(), kDataLoss);
    EXPECT_EQ(DecodeSummary(bytes.substr(0, i)).status().code(), kDataLoss);
  }
  EXPECT_EQ(DecodeDigest(bytes).status().code(), kDataLoss);
  EXPECT_TRUE(FailsWith(DecodeSummary(Sealed("CLBS\x02")), kUnimplemented, "version 2"));
}

TEST(EncodingTest, NonsenseUnderAGoodChecksumIsRefusedOrIsASummary) {
  const std::string bytes = Encode(Sample());
  std::mt19937 random(4);
  for (int round = 0; round < 3000; ++round) {
    std::string body = bytes.substr(0, bytes.size() - 8);
    for (int i = 0; i <= round % 3; ++i)
      body[5 + random() % (body.size() - 5)] = static_cast<char>(random());
    if (const auto summary = DecodeSummary(Sealed(body)); summary.ok()) {
      ASSERT_TRUE(Must(DecodeSummary(Encode(*summary))) == *summary);
    } else {
      ASSERT_EQ(summary.status().code(), kDataLoss);
    }
  }
}

TEST(EncodingTest, RefusesWhatNoSummaryEncodesTo) {
  const std::string no_values = "\x00\x00\x00\x00"s;
  for (const std::string& body : {
           "\xFF\xFF\xFF\x7F\x00"s,             // More channels than bytes.
           "\x01\x02"s + std::string(8, '\0'),  // Two histograms for one channel.
           "\x01\x00"s + no_values + "\x00"s,   // A byte too many.
           "\x01\x01"s + no_values + "\x00\xFF\xFD\x03\x01\x00\x00"s,  // A bin past the last.
           "\x01\x00"s + std::string(10, '\xFF') + no_values,          // A count past 63 bits.
           "\x01\x00\x01\x00\x00\x00"s + std::string(24, '\xFF'),      // Moments that are NaN.
       }) {
    EXPECT_TRUE(FailsWith(DecodeSummary(Sealed("CLBS\x01" + body)), kDataLoss, "malformed"));
  }
}

}  // namespace
}  // namespace calibrant
