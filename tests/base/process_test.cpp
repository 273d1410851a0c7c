#include <gmock/gmock.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "base/child_process.hpp"
#include "base/files.hpp"
#include "base/process_tree.hpp"
#include "base/temporary_folder.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {
namespace {

TEST(Process, OutputIsKeptOnlyFromAProgramThatSucceedsInTime) {
  EXPECT_EQ(output_of({"echo", "a b"}, Seconds(30)), "a b\n");
  EXPECT_EQ(output_of({"sh", "-c", "echo a; exit 3"}, Seconds(30)), std::nullopt);
  EXPECT_EQ(output_of({"no-such-program"}, Seconds(30)), std::nullopt);
  EXPECT_EQ(output_of({"sleep", "600"}, Seconds(0.05)), std::nullopt);
}

/// Runs scripts in a folder of their own.
struct ChildScript : testing::Test {
  [[nodiscard]] ChildOptions script(const std::string& text) const {
    return {.words = {"sh", "-c", text}, .directory = folder.path(), .in_own_session = true};
  }

  /// Waits until the script has written a process id to that file.
  [[nodiscard]] pid_t pid_in(const char* name) const {
    for (const double limit_s = monotonic_seconds() + 30; monotonic_seconds() < limit_s;) {
      const std::string line = read_system_file(folder.path() / name).value_or("");
      if (line.ends_with('\n')) return std::stoi(line);
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    throw Error(std::string(name) + " was never written");
  }

  [[nodiscard]] static bool runs(pid_t pid) { return !running_trees({pid}, pid).empty(); }

  TemporaryFolder folder;
};

TEST_F(ChildScript, GetsItsDirectoryAndEnvironmentAndGivesItsStatus) {
  ChildOptions options = script("echo $WORD > out; exit 3");
  options.environment = {{"WORD", "first"}, {"WORD", "last"}};
  EXPECT_EQ(ChildProcess(options).wait().describe(), "exited with status 3");
  EXPECT_EQ(read_system_file(folder.path() / "out"), "last\n");
  options.directory += "/missing";
  EXPECT_THROW(ChildProcess{options}, Unsupported);
}

TEST_F(ChildScript, DoesNotStartWithADescriptorThatIsNotOpen) {
  EXPECT_THROW(ChildProcess({.words = {"true"}, .descriptors = {-1, 100'000, -1}}), Unsupported);
}

TEST_F(ChildScript, AWaitEndsAtItsLimitAndASignalReachesTheWholeTree) {
  ChildProcess child(
      script("sh -c 'trap \"echo $$ > got; exit\" USR1; echo $$ > inner; "
             "while :; do sleep 0.01; done'; true"));
  const pid_t inner = pid_in("inner");
  EXPECT_FALSE(child.wait_for(Seconds(0.02)));
  child.signal_tree(SIGUSR1);
  const ExitStatus status = child.wait();
  EXPECT_EQ(status.signal, SIGUSR1);
  EXPECT_EQ(status.code, 128 + SIGUSR1);
  EXPECT_GT(status.peak_bytes, 0U);
  EXPECT_EQ(pid_in("got"), inner);
}

TEST_F(ChildScript, TerminatingEndsOrphansOtherSessionsAndWhatIgnoresSigterm) {
  ChildProcess child(
      script("(sleep 600 & echo $! > orphan); "
             "setsid sh -c 'trap \"\" TERM; echo $$ > ignoring; exec sleep 600' & wait"));
  const ChildProcess unrelated({.words = {"sleep", "600"}});
  const std::vector<pid_t> tree{child.pid(), pid_in("orphan"), pid_in("ignoring")};
  EXPECT_THAT(tree, testing::Each(testing::Truly(runs)));
  child.terminate(Seconds(0.5));
  EXPECT_THAT(tree, testing::Each(testing::Not(testing::Truly(runs))));
  EXPECT_EQ(child.wait().signal, SIGTERM);
  EXPECT_TRUE(runs(unrelated.pid()));
}

TEST_F(ChildScript, TerminatingEndsTheWorkersOfOneThatCrashed) {
  ChildProcess child(script("sleep 600 & echo $! > worker; exit 1"));
  EXPECT_EQ(child.wait().code, 1);
  EXPECT_TRUE(runs(pid_in("worker")));
  child.terminate(Seconds(5));
  EXPECT_FALSE(runs(pid_in("worker")));
}

TEST_F(ChildScript, EndsWithItsLastOwnerUnlessItIsDetached) {
  const Subreaper ends_the_detached;
  std::optional<ChildProcess> owner = ChildProcess(script("sleep 600 & echo $! > worker; wait"));
  EXPECT_TRUE(runs(pid_in("worker")));
  owner = ChildProcess({.words = {"sleep", "600"}, .is_detached = true});
  EXPECT_FALSE(runs(pid_in("worker")));
  const pid_t detached = owner->pid();
  owner.reset();
  EXPECT_TRUE(runs(detached));
}

TEST_F(ChildScript, ASubreaperEndsADaemon) {
  {
    const Subreaper subreaper;
    ChildProcess(script("setsid sh -c 'echo $$ > daemon; exec sleep 600' &")).wait();
    EXPECT_TRUE(runs(pid_in("daemon")));
  }
  EXPECT_FALSE(runs(pid_in("daemon")));
}

TEST_F(ChildScript, TakesSignalsThatWeIgnoreOrBlockExceptNohupsInOurSession) {
  sigset_t blocked;
  ::sigemptyset(&blocked);
  ::sigaddset(&blocked, SIGTERM);
  ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGCHLD}) {
    const auto before = std::signal(signal, SIG_IGN);
    ChildOptions options = script("kill -" + std::to_string(signal) + " $$; exit 3");
    EXPECT_EQ(ChildProcess(options).wait().code, signal == SIGCHLD ? 3 : 128 + signal);
    options.in_own_session = false;
    EXPECT_EQ(ChildProcess(options).wait().code, signal == SIGCHLD || signal == SIGHUP ? 3 : 128 + signal);
    static_cast<void>(std::signal(signal, before));
  }
  ::pthread_sigmask(SIG_UNBLOCK, &blocked, nullptr);
}

TEST(RunUninterrupted, TakesMoreThanAPipeHoldsAndStopsAtItsLimit) {
  const std::string input(4 * kMiB, 'x');
  const CapturedOutput copied =
      run_uninterrupted({"sh", "-c", "cat; echo $A >&2"}, {{"A", "a"}}, input, Seconds(60));
  EXPECT_TRUE(copied.succeeded);
  EXPECT_TRUE(copied.output == input);
  EXPECT_EQ(copied.errors, "a\n");
  EXPECT_FALSE(run_uninterrupted({"false"}, {}, "", Seconds(60)).succeeded);
  EXPECT_FALSE(run_uninterrupted({"sleep", "600"}, {}, "", Seconds(0.05)).succeeded);
}

}  // namespace
}  // namespace fullwarp
