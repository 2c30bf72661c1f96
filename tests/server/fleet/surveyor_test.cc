#include "server/fleet/surveyor.h"

#include "tests/server/core_fixture.h"

namespace calibrant {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

class SurveyorTest : public CoreTest {
 protected:
  void SetUp() override { surveyor_.emplace(core_->parts().cache.loader(), Surveyor::Options()); }

  std::shared_ptr<const Survey> Update() {
    Pace pace;
    EXPECT_OK(surveyor_->Update(
        now_, [] { return true; }, pace));
    return surveyor_->latest();
  }

  std::vector<std::string> Problems() {
    std::vector<std::string> all;
    const auto survey = Update();
    for (const Problem& each : survey->overview->problems) {
      all.push_back(fmt::format("{} {}", NameOf(each.kind),
                                each.name.empty() ? each.origin->labels.at("host") : each.name));
    }
    return all;
  }

  void Send(const std::string& job, const std::string& host, const std::string& batches) {
    v1::StreamRequest request;
    ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(batches, &request));
    // Not as text: under ThreadSanitizer, a map's layout differs from the one in libprotobuf.
    request.mutable_labels()->insert({{"job", job}, {"host", host}});
    ASSERT_OK(Session(Context(*core_), {}).Handle(request));
    ASSERT_OK(core_->ListKeys("", "", 0));  // Which commits.
  }

  void Wait(std::chrono::seconds time) { now_ = now_.load() + time; }

  std::optional<Surveyor> surveyor_;
};

TEST_F(SurveyorTest, AssessesOnlyWhatHasChangedAndDropsWhatHasGone) {
  Exchange(Batch("s/a", "1") + Batch("s/b", "1") + Batch("t/a", "1") + Batch("u/a", "1"));
  const auto first = Update();
  Exchange(Batch("s/b", "2"));
  ASSERT_OK(core_->Delete("u", true));
  const auto second = Update();
  const ScopeView& view = *second->scopes.at("s/")->view;
  EXPECT_EQ(view.Find("s/a"), first->scopes.at("s/")->view->Find("s/a"));
  EXPECT_EQ(view.Find("s/b")->count, 2);
  EXPECT_EQ(second->scopes.at("t/")->view, first->scopes.at("t/")->view);
  EXPECT_FALSE(second->scopes.contains("u/"));
}

TEST_F(SurveyorTest, AfterEditsAloneItReadsOnlyTheEditedTensors) {
  std::string batches;
  for (int i = 0; i < 50; ++i) batches += Batch(fmt::format("s/{}", 2 * i), "1");
  Exchange(batches);
  Update();
  Exchange(Batch("s/0", "2") + Batch("s/31", "2") + Batch("s/99", "2") + Batch("t/new", "2"));
  std::vector<std::string> statements;
  faults_.before_read = [&](std::string_view sql) { statements.emplace_back(sql); };
  const auto survey = Update();
  EXPECT_LE(statements.size(), 4 + 4 * 3);
  EXPECT_THAT(statements, Not(Contains(testing::HasSubstr("key > ?1"))));
  EXPECT_EQ(survey->overview->tensor_count, 53);
  EXPECT_EQ(survey->FindRow("s/0")->count, 2);
  EXPECT_EQ(survey->FindRow("s/31")->count, 1);

  ASSERT_OK(core_->CreateSnapshot("s", "v"));
  Exchange(Batch("s/2", "5"));
  EXPECT_EQ(Update()->FindRow("s/2")->drift, 1);
  ASSERT_OK(core_->DeleteSnapshot("s", "v"));
  EXPECT_EQ(Update()->FindRow("s/2")->drift, std::nullopt);
}

TEST_F(SurveyorTest, WhatDoesNotFitIsLeftOutAndTheSurveySaysSo) {
  surveyor_.emplace(core_->parts().cache.loader(), Surveyor::Options{.max_bytes = 40'000});
  for (int i = 0; i < 100; ++i) {
    Send("job", std::to_string(i), Batch(fmt::format("s/{:02}", 99 - i), "1"));
    const auto survey = Update();
    ASSERT_LE(survey->row_bytes, 30'000);
    ASSERT_EQ(survey->leaves_out_tensors, survey->overview->tensor_count <= i);
    ASSERT_NE(survey->FindRow("s/99"), nullptr);
  }
  EXPECT_TRUE(Update()->leaves_out_tensors && Update()->leaves_out_sources);
}

TEST_F(SurveyorTest, ASourceIsQuietOnlyWhileItsJobGoesOn) {
  for (const char* host : {"a", "b"}) Send("running", host, Batch("s/x", "1"));
  Send("ended", "c", Batch("s/x", "1"));
  Wait(290s);
  Send("running", "a", Batch("s/x", "1"));
  EXPECT_THAT(Problems(), IsEmpty());
  Wait(20s);
  Send("running", "a", Batch("s/x", "1"));
  EXPECT_THAT(Problems(), ElementsAre("quiet_source b"));
  Wait(310s);
  EXPECT_THAT(Problems(), IsEmpty());

  Wait(std::chrono::days(31));
  core_->ForgetExpiredClients();
  Send("running", "a", Batch("s/x", "1"));
  EXPECT_EQ(Update()->scopes.at("s/")->sources.size(), 1);
}

TEST_F(SurveyorTest, TheRateIsOfTheLastHalfMinute) {
  Exchange(Batch("s/x", "1"));
  EXPECT_EQ(Update()->scopes.at("s/")->values_per_second, std::nullopt);
  Wait(10s);
  Exchange(Batch("s/x", "1, 2, 3, nan, 5"));
  EXPECT_EQ(Update()->scopes.at("s/")->values_per_second, 0.5);
  Wait(40s);
  EXPECT_EQ(Update()->scopes.at("s/")->values_per_second, 0);
}

TEST_F(SurveyorTest, TheScopeOfAnOnnxNameIsNotTheOutermostOne) {
  Exchange(Batch("s/x", "1") + Batch("/layer/x", "1") + Batch("x", "1"));
  ASSERT_OK(core_->CreateSnapshot("s", "a"));
  EXPECT_EQ(Must(core_->CreateSnapshot("/", "b")).scope, "/");
  Exchange(Batch("s/x", "2"));
  EXPECT_EQ(Update()->scopes.at("s/")->view->Find("s/x")->drift, 1);
}

TEST_F(SurveyorTest, TooFewValuesAreNoDriftAndADamagedNameSpoilsNoOther) {
  Exchange(Batch("s/damaged", "1") + Batch("s/few", "1, 2"));
  ASSERT_OK(core_->CreateSnapshot("s", "v"));
  Exchange(Batch("s/few", "3, 4") + Batch("s/nan", "nan"));
  RunSql(location_, "UPDATE blocks SET data = 'x' WHERE token = (SELECT min(token) FROM blocks)");
  EXPECT_THAT(Problems(), ElementsAre("non_finite s/nan", "damaged s/damaged"));
  EXPECT_EQ(Update()->scopes.at("s/")->view->Find("s/few")->drift, 1);
}

}  // namespace
}  // namespace calibrant
