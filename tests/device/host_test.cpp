#include "device/cpu/host.hpp"

#include "base/temporary_folder.hpp"
#include "device/cpu/memory.hpp"
#include "support/expect.hpp"

namespace fullwarp::cpu {
namespace {

class MadeUpHost : public ::testing::Test {
 protected:
  MadeUpHost() { put("proc/meminfo", "MemTotal:       65536000 kB\nMemAvailable:   8388608 kB\n"); }

  void put(const std::string& name, const std::string& text) const { root_.put(name, text); }
  void put_bytes(const std::string& name, std::size_t bytes) const {
    put(name, std::to_string(bytes) + "\n");
  }
  [[nodiscard]] Host host() const { return Host(root_.path()); }

 private:
  TemporaryFolder root_;
};

TEST_F(MadeUpHost, WithNoCgroupLimitTheMachinesFigureHolds) {
  put("proc/self/cgroup", "0::/\n");
  put("sys/fs/cgroup/memory.max", "max\n");
  put("sys/fs/cgroup/cpu.max", "max 100000\n");
  put_bytes("sys/fs/cgroup/memory.current", kGiB);
  EXPECT_EQ(host().available_memory(), 8 * kGiB);
  EXPECT_EQ(host().core_quota(), std::nullopt);
}

TEST_F(MadeUpHost, ALimitOnAParentCgroupCountsAndCachedFilesDoNot) {
  put("proc/self/cgroup", "0::/job/step\n");
  put("sys/fs/cgroup/job/step/memory.max", "max\n");
  put_bytes("sys/fs/cgroup/job/memory.max", 4 * kGiB);
  put_bytes("sys/fs/cgroup/job/memory.current", 3 * kGiB);
  put("sys/fs/cgroup/job/memory.stat", "anon 5\ninactive_file " + std::to_string(kGiB) + "\n");
  put("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  EXPECT_EQ(host().available_memory(), 2 * kGiB);
  EXPECT_EQ(host().core_quota(), 2.5);
}

TEST_F(MadeUpHost, VersionOneCgroupsCountToo) {
  put("proc/self/cgroup", "5:memory:/docker/x\n4:cpu,cpuacct:/docker/x\n");
  put_bytes("sys/fs/cgroup/memory/memory.limit_in_bytes", 2 * kGiB);
  put_bytes("sys/fs/cgroup/memory/memory.usage_in_bytes", kGiB);
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(host().available_memory(), kGiB);
  EXPECT_EQ(host().core_quota(), 4);
}

TEST_F(MadeUpHost, ASharedCacheCountsOnce) {
  for (const int core : {0, 1, 2, 3}) {
    const std::string cache = "sys/devices/system/cpu/cpu" + std::to_string(core) + "/cache/index";
    put(cache + "0/size", "32K\n");
    put(cache + "1/size", "8192K\n");
    put(cache + "1/shared_cpu_list", core < 2 ? "0-1\n" : "2-3\n");
  }
  EXPECT_EQ(host().last_level_cache(), 16 * kMiB);
}

TEST_F(MadeUpHost, CachesBeyondAnOfflineCoreCount) {
  put("sys/devices/system/cpu/cpu1/online", "0\n");
  for (const std::string core : {"0", "2"}) {
    put("sys/devices/system/cpu/cpu" + core + "/cache/index0/size", "8192K\n");
    put("sys/devices/system/cpu/cpu" + core + "/cache/index0/shared_cpu_list", core + "\n");
  }
  EXPECT_EQ(host().last_level_cache(), 16 * kMiB);
}

TEST_F(MadeUpHost, ACgroupsNameMayHoldColons) {
  put("proc/self/cgroup", "0::/pod.slice:cri-containerd:ab12\n");
  put("sys/fs/cgroup/pod.slice:cri-containerd:ab12/cpu.max", "200000 100000\n");
  EXPECT_EQ(host().core_quota(), 2);
}

TEST_F(MadeUpHost, IdleTimeIsNotBusy) {
  put("proc/stat", "cpu  100 20 30 9999 9999 10 40 0 0 0\ncpu0 1 1 1 1\n");
  EXPECT_EQ(host().busy_time(), Seconds(2));
}

TEST(HostMemory, IsRefusedBeforeTheLastOfItIsGone) {
  EXPECT_NO_THROW(require_room(7 * kGiB, 8 * kGiB));
  EXPECT_THAT(message_of<OutOfMemory>([] { require_room(8 * kGiB - kMiB, 8 * kGiB); }),
              HasSubstr("can spare 7.60 GiB"));
}

}  // namespace
}  // namespace fullwarp::cpu
