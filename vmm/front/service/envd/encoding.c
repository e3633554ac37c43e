#include "vmm/front/service/envd/encoding.h"

#include <string.h>

#include "vmm/base/cleanup.h"

json_t *encoding_text(const char *text)
{
    json_t *string = json_string(text);
    if (string)
        return string;
    scoped_free char *printable = text_printable(text, strlen(text), true);
    return json_string(printable);
}

json_t *encoding_pairs(const struct text_list *pairs)
{
    json_t *object = json_object();
    for (size_t index = 0; index < pairs->count; index++) {
        scoped_free char *key = text_copy(pairs->items[index]);
        char *value = key;
        strsep(&value, "=");
        json_object_set_new(object, key, encoding_text(value ?: ""));
    }
    return object;
}
