#include "vmm/shared/paths/spelling.h"

#include <ctype.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/text.h"
#include "vmm/shared/paths/host.h"

enum {
    SHORT_NAME_LIMIT = 12,
    LISTING_LIMIT = 1 << 20,
};

/* What stands for a character in plain letters, if anything does. */
static const char *plain_letters(unsigned code)
{
    static const char *const ligatures[] = {"ff", "fi", "fl", "ffi", "ffl", "st", "st"};
    static const char *const latin[] = {"a", "a", "a", "a", "a", "a", "ae", "c", "e",  "e", "e",
                                        "e", "i", "i", "i", "i", "d", "n",  "o", "o",  "o", "o",
                                        "o", "x", "o", "u", "u", "u", "u",  "y", "th", "y"};
    if (code == 0xdf || code == 0x1e9e)
        return "ss";
    if (code >= 0xc0 && code <= 0xff)
        return latin[code % ARRAY_LENGTH(latin)];
    if (code >= 0xfb00 && code - 0xfb00 < ARRAY_LENGTH(ligatures))
        return ligatures[code - 0xfb00];
    bool is_mark = code >= 0x300 && code <= 0x36f;
    bool is_invisible = code == 0xad || code == 0xfeff || (code >= 0x200b && code <= 0x200f) ||
                        (code >= 0x202a && code <= 0x202e) || (code >= 0x2060 && code <= 0x206f) ||
                        (code >= 0xfe00 && code <= 0xfe0f);
    if (is_mark || is_invisible)
        return "";
    return code == 0x17f ? "s" : code == 0x212a ? "k" : code == 0x130 || code == 0x131 ? "i" : NULL;
}

/* Of the Latin, Greek and Cyrillic letters that take two bytes. */
static unsigned lower_case(unsigned code)
{
    if ((code >= 0x391 && code <= 0x3ab) || (code >= 0x410 && code <= 0x42f))
        return code + 0x20;
    if (code >= 0x400 && code <= 0x40f)
        return code + 0x50;
    if ((code >= 0x139 && code <= 0x148) || (code >= 0x179 && code <= 0x17e))
        return code + code % 2;
    return code >= 0x100 && code <= 0x177 ? code | 1 : code == 0x3c2 ? 0x3c3 : code;
}

/* Returns the length of a character of two or three bytes, and otherwise 1. */
static size_t decode(const unsigned char *at, unsigned *code)
{
    size_t length = (at[0] & 0xe0) == 0xc0 ? 2 : (at[0] & 0xf0) == 0xe0 ? 3 : 1;
    *code = at[0] & (0x3f >> (length - 1));
    for (size_t index = 1; index < length; index++) {
        if ((at[index] & 0xc0) != 0x80)
            return 1;
        *code = *code << 6 | (at[index] & 0x3f);
    }
    return length;
}

static char *fold_character(const char **from, char *to)
{
    unsigned code = 0;
    size_t length = **from & 0x80 ? decode((const unsigned char *)*from, &code) : 1;
    const char *letters = length > 1 ? plain_letters(code) : NULL;
    const char *original = *from;
    *from += length;
    if (letters)
        return mempcpy(to, letters, strlen(letters));
    if (length == 1) {
        *to = (char)(*original >= 'A' && *original <= 'Z' ? *original + ('a' - 'A') : *original);
    } else if (length == 2) {
        to[0] = (char)(0xc0 | lower_case(code) >> 6);
        to[1] = (char)(0x80 | (lower_case(code) & 0x3f));
    } else {
        memmove(to, original, length);
    }
    return to + length;
}

void spelling_fold(char *text)
{
    char *to = text;
    for (const char *from = text;; from++) {
        char *name = to;
        while (*from && *from != '/')
            to = fold_character(&from, to);
        while (to > name + 1 && (to[-1] == '.' || to[-1] == ' ') && to[-2] != '\\')
            to--;
        if (!(*to++ = *from))
            return;
    }
}

/* The filesystem finds it, and yet no entry is spelled so. */
static bool finds_unlisted(DIR *directory, const char *name)
{
    struct stat status;
    if (fstatat(dirfd(directory), name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    rewinddir(directory);
    const struct dirent *entry;
    for (size_t count = 0; count < LISTING_LIMIT && (entry = readdir(directory)); count++) {
        if (text_equal(entry->d_name, name))
            return false;
    }
    return true;
}

enum finding {
    FINDS_NOTHING,
    HEEDS_CASE,
    IGNORES_CASE,
};

static enum finding examine(int root, const char *path)
{
    scoped_directory DIR *directory = fs_host_list(root, path);
    long flags = 0;
    if (directory && ioctl(dirfd(directory), FS_IOC_GETFLAGS, &flags) == 0 &&
        (flags & FS_CASEFOLD_FL))
        return IGNORES_CASE;
    const struct dirent *entry;
    for (size_t count = 0; directory && count < LISTING_LIMIT && (entry = readdir(directory));
         count++) {
        scoped_free char *other = text_copy(entry->d_name);
        for (char *at = other; *at; at++)
            *at = (char)(!(*at & 0x80) && isalpha((unsigned char)*at) ? *at ^ ('a' - 'A') : *at);
        if (!text_equal(other, entry->d_name))
            return finds_unlisted(directory, other) ? IGNORES_CASE : HEEDS_CASE;
    }
    return FINDS_NOTHING;
}

bool spelling_is_ignored(int root, const char *path)
{
    enum finding found = examine(root, "");
    for (const char *slash = path; found != IGNORES_CASE && (slash = strchr(slash, '/')); slash++) {
        scoped_free char *directory = text_format("%.*s", (int)(slash - path), path);
        found = examine(root, directory) ?: found;
    }
    return found != HEEDS_CASE;
}

bool spelling_is_short_name(int root, const char *path)
{
    for (const char *tilde = path; (tilde = strchr(tilde, '~')); tilde++) {
        const char *slash = memrchr(path, '/', tilde - path);
        const char *start = slash ? slash + 1 : path;
        if (!isdigit((unsigned char)tilde[1]) || tilde - start >= SHORT_NAME_LIMIT)
            continue;
        scoped_free char *above = text_format("%.*s", slash ? (int)(slash - path) : 0, path);
        scoped_free char *name = text_format("%.*s", (int)strcspn(start, "/"), start);
        scoped_directory DIR *directory = fs_host_list(root, above);
        if (directory && finds_unlisted(directory, name))
            return true;
    }
    return false;
}
