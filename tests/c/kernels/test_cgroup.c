/* Limits of control groups, read from folders that imitate /proc and /sys. */
#include "base/cgroup.h"
#include "testing.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define SELF "proc/self/cgroup"
#define MOUNTS "proc/self/mountinfo"
#define TOP "sys/fs/cgroup/"
#define NONE INT64_MAX

static const struct machine {
    const char *name;
    int64_t cores, bytes;
    const char *files[8][2];
} machines[] = {
    {"no cgroups", NONE, NONE},
    {"v2, own group",
     2,
     32,
     {{SELF, "0::/a/b\n"},
      {TOP "a/b/memory.max", "32\n"},
      {TOP "a/b/cpu.max", "150 100\n"},
      {TOP "a/memory.max", "64\n"},
      {TOP "a/cpu.max", "max 100\n"}}},
    {"v2, ancestors",
     1,
     16,
     {{SELF, "0::/a/b:c d\n"},
      {TOP "a/b:c d/memory.max", "max\n"},
      {TOP "a/b:c d/cpu.max", "400 100\n"},
      {TOP "a/memory.max", "16\n"},
      {TOP "cpu.max", "50 100\n"},
      {TOP "a/other/memory.max", "1\n"},
      {"sys/fs/memory.max", "1\n"}}},
    {"v2, namespace", NONE, 8, {{SELF, "0::/\n"}, {TOP "memory.max", "8\n"}}},
    {"no proc", NONE, 8, {{TOP "memory.max", "8\n"}}},
    {"v2, mounted elsewhere",
     NONE,
     8,
     {{SELF, "0::/a\n"},
      {MOUNTS, "1 0 0:1 / / rw - ext4 x rw\n2 1 0:2 / /my\\040groups rw shared:4 - cgroup2 x rw\n"},
      {"my groups/a/memory.max", "8\n"}}},
    {"v1 beside v2",
     3,
     32,
     {{SELF, "0::/z\n5:cpuset:/z\n4:cpuacct,cpu:/a/b\n3:memory:/c/d\n"},
      {TOP "cpu/a/b/cpu.cfs_quota_us", "-1\n"},
      {TOP "cpu/a/cpu.cfs_quota_us", "300\n"},
      {TOP "cpu/a/cpu.cfs_period_us", "100\n"},
      {TOP "memory/c/d/memory.limit_in_bytes", "32\n"},
      {TOP "memory/memory.limit_in_bytes", "9223372036854771712\n"}}},
    {"v1, the mount shows a container's group",
     NONE,
     4,
     {{SELF, "3:memory:/docker/ab/job\n"},
      {MOUNTS, "1 0 0:1 /docker/ab /cpu rw - cgroup x rw,cpu\n"
               "2 0 0:2 /docker/a /other rw - cgroup x rw,memory\n"
               "3 0 0:2 /docker/ab /sys/fs/cgroup/memory rw - cgroup x rw,memory\n"},
      {TOP "memory/job/memory.limit_in_bytes", "4\n"},
      {TOP "memory/memory.limit_in_bytes", "8\n"}}},
    {"v1, no list of mounts",
     NONE,
     8,
     {{SELF, "3:memory:/docker/ab\n"}, {TOP "memory/memory.limit_in_bytes", "8\n"}}},
};

static void write_file(const char *root, const char *name, const char *text)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static void test_limits(void **state)
{
    const struct machine *machine = *state;
    char root[] = P_tmpdir "/dougong-test-XXXXXX";

    assert_non_null(mkdtemp(root));
    for (int i = 0; machine->files[i][0]; i++)
        write_file(root, machine->files[i][0], machine->files[i][1]);
    int64_t cores = dg_cgroup_cores(root), bytes = dg_cgroup_memory_bytes(root);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    assert_int_equal(cores, machine->cores);
    assert_int_equal(bytes, machine->bytes);
}

int main(void)
{
    struct CMUnitTest tests[DG_COUNT(machines)];

    for (size_t i = 0; i < DG_COUNT(machines); i++)
        tests[i] = (struct CMUnitTest){machines[i].name, test_limits,
                                       .initial_state = (void *)&machines[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
