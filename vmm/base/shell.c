#include "vmm/base/shell.h"

#include <ctype.h>
#include <string.h>

#include "vmm/base/wire.h"

char *shell_quote(const char *text)
{
    const char *plain = text;
    while (*plain && (isalnum((unsigned char)*plain) || strchr("/._-:=+@", *plain)))
        plain++;
    if (text[0] && !*plain)
        return text_copy(text);
    struct wire_writer quoted = {0};
    wire_put_u8(&quoted, '\'');
    for (; *text; text++) {
        if (*text == '\'')
            wire_put_raw(&quoted, "'\\'", 3);
        wire_put_u8(&quoted, *text);
    }
    wire_put_raw(&quoted, "'", 2);
    return (char *)quoted.data;
}
