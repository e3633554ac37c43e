/* gitrepository-layout(5) says what each of these names is. */
#include "vmm/host/project/git_layout.h"

#include "vmm/base/path.h"
#include "vmm/host/project/paths.h"
#include "vmm/shared/packs/git_config.h"

#include <fnmatch.h>
#include <string.h>

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool matches_any(const char *text, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, text, FNM_PATHNAME) != 0)
        patterns++;
    return *patterns;
}

static bool is_within_any(const char *path, const char *const *directories)
{
    while (*directories && !path_is_within(path, *directories))
        directories++;
    return *directories;
}

static bool is_hexadecimal(const char *name, size_t length)
{
    return strspn(name, "0123456789abcdef") == length && !name[length];
}

/* Commit graphs, bitmaps and the multi-pack index are caches, of one directory at one time. */
static bool is_object(const char *path)
{
    const char *name = path_last_name(path);
    if (text_starts_with(path, "lfs/"))
        return text_starts_with(path, "lfs/objects/") && is_hexadecimal(name, 64);
    if (!text_starts_with(path, "objects/pack/"))
        return is_hexadecimal(name, 38) || is_hexadecimal(name, 62);
    return !matches_any(name, LIST(".*", "tmp_*")) &&
           matches_any(name, LIST("*-*.pack", "*-*.idx", "*-*.rev", "*-*.promisor", "*-*.mtimes"));
}

bool git_layout_is_in_objects(const char *path)
{
    return path_is_within(path, "objects") || path_is_within(path, "lfs");
}

bool git_layout_keeps(const char *path, bool is_directory)
{
    if (!git_layout_is_in_objects(path))
        return !matches_any(path_last_name(path), LIST("*.lock")) &&
               !matches_any(path, LIST("modules", "worktrees", "commondir", "gitdir", "locked",
                                       "reftable", "gc.pid", "gc.log", "sharedindex[._]*",
                                       "packed-refs.new", "fsmonitor--daemon*"));
    if (!is_directory)
        return is_object(path);
    return matches_any(path,
                       LIST("objects", "objects/[0-9a-f][0-9a-f]", "objects/info", "objects/pack",
                            "lfs", "lfs/objects", "lfs/objects/??", "lfs/objects/?\?/??"));
}

bool git_layout_is_common(const char *path)
{
    const char *reference = text_starts_with(path, "logs/") ? path + strlen("logs/") : path;
    return is_within_any(path, LIST("branches", "common", "config", "description", "hooks", "info",
                                    "lfs", "logs", "lost-found", "objects", "packed-refs", "refs",
                                    "remotes", "rr-cache", "shallow", "svn")) &&
           !is_within_any(reference, LIST("HEAD", "info/sparse-checkout", "refs/bisect",
                                          "refs/rewritten", "refs/worktree"));
}

bool git_layout_is_own(const char *path, bool is_directory)
{
    return !git_layout_is_common(path) ||
           (is_directory && matches_any(path, LIST("info", "logs", "logs/refs", "refs")));
}

static bool keeps_setting(void *workspace, const char *key, bool qualified, const char *value)
{
    (void)qualified;
    /* These describe the host's layout, or are too new for the git of many images. */
    if (matches_any(key, LIST("core.worktree", "core.splitindex", "extensions.refstorage",
                              "extensions.relativeworktrees", "extensions.compatobjectformat",
                              "extensions.submodulepathconfig", "submodule.gitdir")))
        return false;
    /* The guest has neither the monitor nor the key. */
    if (matches_any(key, LIST("core.bare", "core.fsmonitor", "commit.gpgsign", "tag.gpgsign")))
        return matches_any(value, LIST("false", "no", "off", "0"));
    /* The guest has the workspace at its host path too, but nothing else of the host. */
    if (matches_any(key, LIST("include.path", "includeif.path", "core.excludesfile",
                              "core.attributesfile", "commit.template", "lfs.storage")))
        return value[0] != '~' && (value[0] != '/' || paths_below(value, workspace));
    return true;
}

bool git_layout_adapt_config(char *text, const char *workspace)
{
    return git_config_filter(text, keeps_setting, (void *)workspace);
}
