// Channels between real processes, which are killed.
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <functional>
#include <future>
#include <random>
#include <thread>

#include "base/descriptor.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "link/support.hpp"

namespace fullwarp::link {
namespace {

class Forked {
 public:
  explicit Forked(const std::function<bool()>& work) : pid_(::fork()) {
    if (pid_ != 0) return;
    ::alarm(120);
    try {
      ::_exit(work() ? 0 : 1);
    } catch (...) {
      ::_exit(2);
    }
  }
  Forked(const Forked&) = delete;
  Forked& operator=(const Forked&) = delete;
  ~Forked() { kill(); }

  /// True if it was still running.
  bool kill() { return pid_ > 0 && ::kill(pid_, SIGKILL) == 0 && WIFSIGNALED(wait()); }
  [[nodiscard]] bool succeeds() { return wait() == 0; }
  [[nodiscard]] const rusage& usage() const { return usage_; }

 private:
  int wait() {
    int status = -1;
    ::wait4(std::exchange(pid_, 0), &status, 0, &usage_);
    return status;
  }

  pid_t pid_;
  rusage usage_{};
};

std::ptrdiff_t mappings_of_ours() {
  const std::string maps = read_system_file("/proc/self/maps").value_or("");
  return std::ranges::count_if(split(maps, '\n'), [](std::string_view line) {
    return line.find("fullwarp-link") != std::string_view::npos;
  });
}

std::ptrdiff_t open_files() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

/// It keeps a few messages at a time, and checks each when it comes and when it goes.
bool read_and_check(const std::string& name) {
  Reader reader(name, kAmple);
  std::array<Message, 3> kept;
  const auto is_whole = [](const Message& message) {
    return !message.owner || value_of(message) == static_cast<int>(message.sequence);
  };
  for (std::size_t i = 0; std::optional<Message> message = reader.receive(nullptr, kAmple); ++i) {
    if (!is_whole(*message) || !is_whole(std::exchange(kept[i % kept.size()], *message))) return false;
  }
  return true;
}

TEST(ChannelDeath, AKilledReadersHundredTensorsReturnThoughItsChildLives) {
  const std::string name = fresh_name();
  Publisher publisher(name, {.depth = 100});
  Forked reader([&] {
    Reader own(name, kAmple);
    const Message held = next_of(own);
    if (::fork() == 0) {
      ::alarm(3);
      ::pause();
    }
    return ::raise(SIGSTOP) == 0;
  });
  for (int i = 0; i < 100; ++i) publish_filled(publisher, i);
  std::this_thread::sleep_for(100ms);
  EXPECT_EQ(publisher.status().pool.used_bytes, 100 * 1024);
  reader.kill();
  publisher.flush(2s);
  EXPECT_EQ(publisher.status().pool.used_bytes, 0);
  EXPECT_EQ(publisher.status().abandoned, 100);
  EXPECT_EQ(publisher.status().missed, 99);
}

TEST(ChannelDeath, AReaderIsKilledAtRandomFiveHundredTimes) {
  for (const Delivery delivery : {Delivery::broadcast, Delivery::queue}) {
    const std::string name = fresh_name();
    Publisher publisher(name, {.delivery = delivery, .max_bytes = 64 * 1024, .depth = 16});
    Forked survivor([&] { return read_and_check(name); });
    std::mt19937 random(1);
    int sent = 0;
    for (int round = 0; round < 250; ++round) {
      Forked victim([&] { return read_and_check(name); });
      std::future<bool> killing = std::async(std::launch::async, [&, delay = random() % 4000] {
        std::this_thread::sleep_for(std::chrono::microseconds(delay));
        return victim.kill();
      });
      while (killing.wait_for(0s) != std::future_status::ready)
        publish_filled(publisher, sent++, 1 + static_cast<std::int64_t>(random() % 1000));
      ASSERT_TRUE(killing.get()) << "it had found a torn message";
    }
    EXPECT_GT(publisher.status().abandoned, 0);
    // The survivor keeps its last three.
    for (int tries = 0; publisher.status().pool.blocks > 3 && tries < 2000; ++tries)
      std::this_thread::sleep_for(5ms);
    EXPECT_LE(publisher.status().pool.blocks, 3);
    publisher.close();
    EXPECT_TRUE(survivor.succeeds());
  }
}

TEST(ChannelDeath, APublisherIsKilledAtRandomFiveHundredTimes) {
  const auto before = std::pair(mappings_of_ours(), open_files());
  const std::string name = fresh_name();
  std::mt19937 random(2);
  for (int round = 0; round < 500; ++round) {
    Forked victim([&] {
      Publisher publisher(name, {.delivery = round % 2 == 0 ? Delivery::broadcast : Delivery::queue,
                                 .max_bytes = 64 * 1024,
                                 .depth = 8});
      for (int i = 0; i < INT32_MAX; ++i) publish_filled(publisher, i, 1 + i % 3000);
      return false;
    });
    Reader reader(name, kAmple);
    const std::jthread killer([&, delay = random() % 1500] {
      std::this_thread::sleep_for(std::chrono::microseconds(delay));
      victim.kill();
    });
    const auto end = std::chrono::steady_clock::now() + kAmple;
    for (int expected = 0;;) {
      ASSERT_LT(std::chrono::steady_clock::now(), end);
      try {
        ASSERT_EQ(value_of(reader.receive(nullptr, 1ms).value_or(Message{})), expected);
        ++expected;
      } catch (const TimedOut&) {
        continue;
      } catch (const PeerLost&) {
        break;
      }
    }
  }
  EXPECT_EQ(std::pair(mappings_of_ours(), open_files()), before);
}

TEST(ChannelProcess, TenThousandTensorsNeedFewFilesAndNoNewMapping) {
  Forked both([] {
    const rlimit few{64, 64};
    ::setrlimit(RLIMIT_NOFILE, &few);
    const std::string name = fresh_name();
    Publisher publisher(name, {.depth = 10'000});
    Reader reader(name, kAmple);
    const std::ptrdiff_t mappings = mappings_of_ours();
    std::vector<Message> held;
    for (int i = 0; i < 10'000; ++i) {
      publish_filled(publisher, i);
      held.push_back(next_of(reader));
    }
    return value_of(held.front()) == 0 && value_of(held.back()) == 9999 && mappings_of_ours() == mappings;
  });
  EXPECT_TRUE(both.succeeds());
}

TEST(ChannelProcess, AnIdleReaderSleeps) {
  const std::string name = fresh_name();
  Publisher publisher(name);
  Forked reader([&] { return read_and_check(name); });
  publisher.wait_for_readers(1, kAmple);
  std::this_thread::sleep_for(1s);
  publisher.close();
  ASSERT_TRUE(reader.succeeds());
  EXPECT_LT(reader.usage().ru_utime.tv_sec * 1'000'000 + reader.usage().ru_utime.tv_usec, 100'000);
  EXPECT_LT(reader.usage().ru_nvcsw, 100);
}

TEST(ChannelProcess, OnOneCoreEachSideYieldsToTheOther) {
  Forked both([] {
    cpu_set_t one{};
    CPU_SET(::sched_getcpu(), &one);
    ::sched_setaffinity(0, sizeof one, &one);
    const std::string name = fresh_name();
    Publisher publisher(name, {.depth = 1});
    Forked reader([&] {
      Reader own(name, kAmple);
      while (own.receive(nullptr, kAmple)) continue;
      return true;
    });
    for (int i = 0; i < 1000; ++i) publish_filled(publisher, i);
    publisher.close();
    // Spinning through its time slices would take it seconds of CPU time.
    return reader.succeeds() && reader.usage().ru_utime.tv_sec == 0 &&
           reader.usage().ru_utime.tv_usec < 500'000;
  });
  EXPECT_TRUE(both.succeeds());
}

TEST(ChannelProcess, AForkedChildAndItsParentDoNotSeeEachOthersWrites) {
  for (const std::int64_t count : {16, 1 << 18}) {
    const std::string name = fresh_name();
    const auto bytes = static_cast<std::size_t>(count) * sizeof(int);
    Publisher publisher(name, {.max_bytes = 3 * bytes});
    Reader reader(name, kAmple);
    std::vector<int> own(static_cast<std::size_t>(count), 1);
    publish_filled(publisher, 1, count);
    publisher.publish(std::array{NamedTensor{"x", {own.data(), kInt32, {}, {count}}}});
    std::array held{next_of(reader).at("x"), next_of(reader).at("x"), publisher.borrow(kInt32, {count}),
                    Pool({.max_bytes = bytes}).empty(kInt32, {count})};
    for (const Tensor& unpublished : std::span(held).last(2)) std::ranges::fill(ints_of(unpublished), 1);
    const auto are_all_ones = [&] {
      return std::ranges::all_of(held,
                                 [&](const Tensor& x) { return std::ranges::count(ints_of(x), 1) == count; });
    };

    Forked writer([&] {
      for (const Tensor& tensor : held) std::ranges::fill(ints_of(tensor), 2);
      return true;
    });
    ASSERT_TRUE(writer.succeeds());
    EXPECT_TRUE(are_all_ones());

    const Descriptor go(::eventfd(0, 0));
    Forked watcher([&] {
      eventfd_t value = 0;
      return ::eventfd_read(go.get(), &value) == 0 && are_all_ones();
    });
    for (const Tensor& tensor : held) std::ranges::fill(ints_of(tensor), 3);
    publisher.publish(std::array{NamedTensor{"x", held[2]}});
    EXPECT_EQ(value_of(next_of(reader)), 3);
    held = {};
    publisher.flush(kAmple);
    publish_filled(publisher, 4, 3 * count);
    ::eventfd_write(go.get(), 1);
    EXPECT_TRUE(watcher.succeeds());
  }
}

TEST(ChannelProcess, AForkedChildNeitherUsesNorEndsItsParentsLeases) {
  const std::string name = fresh_name();
  auto publisher = std::make_unique<Publisher>(name);
  auto reader = std::make_unique<Reader>(name, kAmple);
  publish_filled(*publisher, 1);
  Message held = next_of(*reader);
  Forked child([&] {
    const bool is_refused =
        message_of([&] { publisher->publish({}); }).find("forked child") != std::string::npos;
    held = {};
    reader.reset();
    publisher.reset();
    return is_refused;
  });
  ASSERT_TRUE(child.succeeds());
  publish_filled(*publisher, 2);
  EXPECT_EQ(publisher->status().in_flight, 2);
  EXPECT_EQ(value_of(next_of(*reader)), 2);
}

}  // namespace
}  // namespace fullwarp::link
