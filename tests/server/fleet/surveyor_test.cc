#include "server/fleet/surveyor.h"

#include "tests/server/core_fixture.h"

namespace calibrant {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

class SurveyorTest : public CoreTest {
 protected:
  void Restart() {
    surveyor_.reset();
    store_.reset();
    registry_.reset();
    auto store = Must(Store::Open(location_));
    store_ = Must(store->Another());
    surveyor_.emplace(*store_, "");
    registry_ = std::make_unique<Registry>(std::move(store), options_);
  }

  void SetUp() override { Restart(); }

  std::shared_ptr<const Survey> Update() {
    EXPECT_OK(surveyor_->Update(now_, [] { return true; }));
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
    ASSERT_OK(Session({*registry_, *backend_, memory_, 4000}, {}).Handle(request));
    ASSERT_OK(registry_->ListKeys("", "", 0));  // Which commits.
  }

  void Wait(std::chrono::seconds time) { now_ = now_.load() + time; }

  std::unique_ptr<Store> store_;
  std::optional<Surveyor> surveyor_;
};

TEST_F(SurveyorTest, AssessesOnlyWhatHasChangedAndDropsWhatHasGone) {
  Exchange(Batch("s/a", "1") + Batch("s/b", "1") + Batch("t/a", "1") + Batch("u/a", "1"));
  const auto first = Update();
  Exchange(Batch("s/b", "2"));
  ASSERT_OK(registry_->Delete("u", true));
  const auto second = Update();
  const ScopeView& view = *second->scopes.at("s/")->view;
  EXPECT_EQ(view.Find("s/a"), first->scopes.at("s/")->view->Find("s/a"));
  EXPECT_EQ(view.Find("s/b")->count, 2);
  EXPECT_EQ(second->scopes.at("t/")->view, first->scopes.at("t/")->view);
  EXPECT_FALSE(second->scopes.contains("u/"));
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
  ASSERT_OK(registry_->CreateSnapshot("s", "a"));
  EXPECT_EQ(Must(registry_->CreateSnapshot("/", "b")).scope, "/");
  Exchange(Batch("s/x", "2"));
  EXPECT_EQ(Update()->scopes.at("s/")->view->Find("s/x")->drift, 1);
}

TEST_F(SurveyorTest, TooFewValuesAreNoDriftAndADamagedNameSpoilsNoOther) {
  Exchange(Batch("s/damaged", "1") + Batch("s/few", "1, 2"));
  ASSERT_OK(registry_->CreateSnapshot("s", "v"));
  Exchange(Batch("s/few", "3, 4") + Batch("s/nan", "nan"));
  RunSql(location_, "UPDATE summaries SET data = 'x' WHERE tensor_id = 1");
  EXPECT_THAT(Problems(), ElementsAre("non_finite s/nan", "damaged s/damaged"));
  EXPECT_EQ(Update()->scopes.at("s/")->view->Find("s/few")->drift, 1);
}

}  // namespace
}  // namespace calibrant
