#include "base/cgroup.h"

#include "base/util.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The process's group for one controller. */
struct group {
    const char *root, *controller;
    bool is_v1;
    char path[PATH_MAX];   /* in its hierarchy */
    char folder[PATH_MAX]; /* where that is mounted */
    size_t mount_length;   /* of the part of `folder` that is the mount point */
};

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

/* ---- Finding the group ---- */

static bool is_listed(const char *word, char *commas)
{
    for (const char *each; (each = strsep(&commas, ","));) {
        if (strcmp(each, word) == 0)
            return true;
    }
    return false;
}

/* Lines are "4:cpu,cpuacct:/path" for v1, and "0::/path" for v2, which has the other controllers.
 */
static void read_membership(struct group *group)
{
    char line[PATH_MAX];
    FILE *file = open_in(group->root, "proc/self/cgroup");

    while (file && !group->is_v1 && fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        if (!rest)
            continue;
        bool is_v2 = !*controllers;
        group->is_v1 = is_listed(group->controller, controllers);
        if (is_v2 || group->is_v1)
            snprintf(group->path, sizeof group->path, "%s", strsep(&rest, "\n"));
    }
    if (file)
        fclose(file);
}

/* mountinfo writes a space or a backslash as \ and three octal digits. */
static char *unescape(char *text)
{
    char *to = text;

    for (const char *from = text; *from; from++) {
        bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;
        *to++ = (char)(is_escape ? strtol((char[]){from[1], from[2], from[3], 0}, NULL, 8) : *from);
        from += is_escape ? 3 : 0;
    }
    *to = '\0';
    return text;
}

static void set_folder(struct group *group, const char *mount, const char *below)
{
    group->mount_length = strlen(group->root) + strlen(mount);
    if (snprintf(group->folder, PATH_MAX, "%s%s%s", group->root, mount,
                 strcmp(below, "/") == 0 ? "" : below) >= PATH_MAX)
        group->mount_length = PATH_MAX;
}

/* "ID PARENT DEVICE TOP MOUNT ... - TYPE SOURCE OPTIONS", where TOP is the group that the mount
 * shows. False unless the process's group lies within it. */
static bool use_mount(struct group *group, char *line)
{
    char *tail = strstr(line, group->is_v1 ? " - cgroup " : " - cgroup2 ");
    if (!tail)
        return false;
    tail[strcspn(tail, "\n")] = '\0';
    if (group->is_v1 && !is_listed(group->controller, strrchr(tail, ' ') + 1))
        return false;

    for (int i = 0; i < 3; i++)
        strsep(&line, " ");
    char *top = strsep(&line, " "), *mount = strsep(&line, " ");
    if (!mount)
        return false;
    size_t length = strcmp(top, "/") == 0 ? 0 : strlen(unescape(top));
    if (strncmp(group->path, top, length) != 0 || !strchr("/", group->path[length]))
        return false;
    set_folder(group, unescape(mount), group->path + length);
    return true;
}

static void search_mounts(struct group *group)
{
    char line[2 * PATH_MAX];
    FILE *file = open_in(group->root, "proc/self/mountinfo");

    while (file && fgets(line, sizeof line, file) && !use_mount(group, line))
        continue;
    if (file)
        fclose(file);
}

/* The usual place comes first, since the list of mounts can be long. */
static void find_group(struct group *group)
{
    char usual[32];

    read_membership(group);
    snprintf(usual, sizeof usual, "/sys/fs/cgroup%s%s", group->is_v1 ? "/" : "",
             group->is_v1 ? group->controller : "");
    set_folder(group, usual, group->path);
    if (access(group->folder, F_OK) != 0)
        search_mounts(group);
}

/* ---- Its limits ---- */

/* The number at the start of a file, and the one after it. "max" and a missing file give 0. */
static void read_two_numbers(const char *folder, const char *name, int64_t *first, int64_t *second)
{
    char line[64] = "";
    char *rest;
    FILE *file = open_in(folder, name);

    if (file && !fgets(line, sizeof line, file))
        line[0] = '\0';
    if (file)
        fclose(file);
    *first = strtoll(line, &rest, 10);
    *second = strtoll(rest, NULL, 10);
}

static int64_t cores_in(const char *folder, bool is_v1)
{
    int64_t quota, period, unused;

    read_two_numbers(folder, is_v1 ? "cpu.cfs_quota_us" : "cpu.max", &quota, &period);
    if (is_v1 && quota > 0)
        read_two_numbers(folder, "cpu.cfs_period_us", &period, &unused);
    return quota > 0 && period > 0 ? dg_ceil_div(quota, period) : INT64_MAX;
}

static int64_t memory_in(const char *folder, bool is_v1)
{
    int64_t limit, unused;

    read_two_numbers(folder, is_v1 ? "memory.limit_in_bytes" : "memory.max", &limit, &unused);
    return limit > 0 ? limit : INT64_MAX;
}

static int64_t least_limit(const char *root, const char *controller,
                           int64_t (*limit_in)(const char *folder, bool is_v1))
{
    struct group group = {root, controller};
    int64_t least = INT64_MAX;

    find_group(&group);
    while (strlen(group.folder) >= group.mount_length) {
        least = dg_min(least, limit_in(group.folder, group.is_v1));
        char *slash = strrchr(group.folder, '/');
        if (!slash)
            break;
        *slash = '\0';
    }
    return least;
}

int64_t dg_cgroup_cores(const char *root)
{
    return least_limit(root, "cpu", cores_in);
}

int64_t dg_cgroup_memory_bytes(const char *root)
{
    return least_limit(root, "memory", memory_in);
}
