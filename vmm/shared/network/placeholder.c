#include "vmm/shared/network/placeholder.h"

#include <inttypes.h>
#include <string.h>

#include "vmm/base/text.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* How the keys in well-known variables look, as some tools refuse any other. The first fit wins. */
static const struct key_shape {
    const char *in_name;
    const char *prefix;
    int length; /* of what follows the prefix */
} key_shapes[] = {
    {"CLAUDE_CODE_OAUTH", "sk-ant-oat01-", 95},
    {"ANTHROPIC", "sk-ant-api03-", 95},
    {"OPENROUTER", "sk-or-v1-", 64},
    {"OPENAI", "sk-", 48},
    {"GEMINI", "AIza", 35},
    {"GOOGLE_API", "AIza", 35},
    {"GITHUB", "ghp_", 36},
    {"GH_TOKEN", "ghp_", 36},
    {"GITLAB", "glpat-", 36},
    {"HF_TOKEN", "hf_", 34},
    {"NPM", "npm_", 36},
    {"SLACK", "xoxb-", 48},
    {"", "", 40},
};

char *secrets_placeholder(const char *variable)
{
    static const char label[] = "cordonplaceholder";
    const struct key_shape *shape = key_shapes;
    while (!strstr(variable, shape->in_name))
        shape++;
    return text_format("%s%s%0*" PRIx64, shape->prefix, label, shape->length - (int)strlen(label),
                       (uint64_t)XXH3_64bits(variable, strlen(variable)));
}
