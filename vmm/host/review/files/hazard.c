#include "vmm/host/review/files/hazard.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/path.h"
#include "vmm/base/text.h"
#include "vmm/shared/paths/host.h"

enum {
    PATTERN_LIMIT = 12
};

/* Matched in any case against the path behind a slash. A star spans slashes. */
static const struct {
    const char *hazard;
    const char *patterns[PATTERN_LIMIT];
} places[] = {
    {"git hook",
     {"*/.git/hooks/*", "*/.git/modules/*/hooks/*", "*/.githooks/*", "*/.husky/*",
      "*/.pre-commit-config.yaml", "*/lefthook.y*ml", "*/.lefthook.y*ml"}},
    {"git configuration",
     {"*/.git", "*/.git/config", "*/.git/*/config", "*/.git/*config.worktree", "*/.git/*commondir",
      "*/.gitattributes", "*/.gitmodules"}},
    {"CI configuration",
     {"*/.github/workflows/*", "*/.github/actions/*", "*/.gitlab-ci.yml", "*/.circleci/*",
      "*/.buildkite/*", "*/.forgejo/workflows/*", "*/.gitea/workflows/*", "*/.travis.yml",
      "*/azure-pipelines.yml", "*/bitbucket-pipelines.yml", "*/Jenkinsfile"}},
    {"run by shells, editors or agents",
     {"*/.envrc", "*/.vscode/*.json", "*/.idea/*.xml", "*/.devcontainer/*", "*/.devcontainer.json",
      "*/.claude/settings*.json", "*/.claude/hooks/*", "*/.mcp.json", "*/.cursor/*.json",
      "*/.cargo/config*", "*/.npmrc"}},
};

/* Every pattern starts with a star, a slash and a plain character. fnmatch is slow to find those.
 */
static bool matches(const char *pattern, const char *rooted)
{
    for (const char *slash = rooted; slash; slash = strchr(slash + 1, '/')) {
        if (tolower((unsigned char)slash[1]) == tolower((unsigned char)pattern[2]) &&
            fnmatch(pattern + 1, slash, FNM_CASEFOLD) == 0)
            return true;
    }
    return false;
}

static const char *hazard_of_place(const char *path)
{
    scoped_free char *rooted = text_format("/%s", path);
    for (size_t place = 0; place < ARRAY_LENGTH(places); place++) {
        for (const char *const *pattern = places[place].patterns; *pattern; pattern++) {
            if (matches(*pattern, rooted))
                return places[place].hazard;
        }
    }
    /* Git that is run in such a directory obeys the `config` there, even inside a work tree. */
    bool bare = strcasecmp(path_last_name(path), "HEAD") == 0 && !strcasestr(rooted, "/.git/");
    return bare ? "makes its directory a git repository" : NULL;
}

static bool climbs_out(const char *path, const char *target)
{
    size_t depth = 0;
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
        depth++;
    scoped_free char *names = text_copy(target);
    bool descended = false;
    for (char *rest = names; rest;) {
        const char *name = strsep(&rest, "/");
        /* After a name that may itself be a link, there is no telling where ".." goes. */
        if (text_equal(name, "..") && (descended || depth-- == 0))
            return true;
        descended |= fs_host_check_name(name) != -EINVAL;
    }
    return false;
}

static bool leads_out(int root, const char *link, const char *target)
{
    if (target[0] == '/' || climbs_out(link, target))
        return true;
    /* It may also go by way of a link that the host already has. */
    scoped_free char *path =
        text_format("%.*s%s", (int)(path_last_name(link) - link), link, target);
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_BENEATH};
    scoped_fd int fd = (int)syscall(SYS_openat2, root, path, &how, sizeof how);
    return fd < 0 && errno == EXDEV;
}

const char *hazard_find(int root, const char *path, mode_t old_mode, mode_t new_mode,
                        const char *target)
{
    if (!S_ISREG(new_mode) && !S_ISLNK(new_mode))
        return NULL;
    const char *hazard = hazard_of_place(path);
    if (hazard)
        return hazard;
    if (S_ISLNK(new_mode))
        return leads_out(root, path, target) ? "symbolic link that leads out of the workspace"
                                             : NULL;
    bool was_executable = S_ISREG(old_mode) && (old_mode & S_IXUSR);
    return (new_mode & S_IXUSR) && !was_executable ? "new executable" : NULL;
}
