#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/document.h"
#include "vmm/front/service/envd/body.h"
#include "vmm/front/service/envd/contents.h"
#include "vmm/front/service/envd/multipart.h"

enum {
    PIECE_SIZE = 64 << 10,
    /* Of one form, and of the reply that describes its files. */
    FILE_LIMIT = 10000,
    REPLY_LIMIT = 4 << 20,
};

struct upload {
    struct sandbox *sandbox;
    struct body body;
    struct text_list metadata;
    json_t *described_metadata; /* shared by every entry; NULL if there is none */
    json_t *written;
    size_t reply_size;
};

static void upload_clear(struct upload *upload)
{
    body_close(&upload->body);
    text_list_clear(&upload->metadata);
    json_decref(upload->described_metadata);
    json_decref(upload->written);
}

static void note_metadata(void *metadata, const char *name, const char *value)
{
    static const char prefix[] = "X-Metadata-";
    if (strncasecmp(name, prefix, strlen(prefix)) != 0 || !name[strlen(prefix)])
        return;
    scoped_free char *pair = text_format("%s=%s", name + strlen(prefix), value);
    for (char *letter = pair; *letter != '='; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    text_list_add(metadata, pair);
}

static bool finish(struct upload *upload, int stream, struct error *error)
{
    scoped_guest_file struct guest_file file = {0};
    if (!guest_file_finish(stream, &file, error))
        return false;
    json_t *entry = json_pack(
        "{so so ss sO*}", "name", document_escaped_text(guest_file_name(&file)), "path",
        document_escaped_text(file.path), "type", "file", "metadata", upload->described_metadata);
    upload->reply_size += json_dumpb(entry, NULL, 0, JSON_COMPACT);
    json_array_append_new(upload->written, entry);
    return true;
}

static bool write_body(struct upload *upload, const struct guest_place *place, struct error *error)
{
    if (!*place->path)
        return refusal(error, EINVAL, "there is no file to write; name one in the query's path");
    scoped_fd int stream =
        sandbox_file_open_writing(upload->sandbox, *place, &upload->metadata, error);
    scoped_free void *piece = reallocate(NULL, PIECE_SIZE, 1);
    for (ssize_t size;
         stream >= 0 && (size = body_read(&upload->body, piece, PIECE_SIZE, error)) >= 0;) {
        if (size == 0)
            return finish(upload, stream, error);
        if (!guest_file_write(stream, piece, size, error))
            break;
    }
    return false;
}

static bool write_part(struct upload *upload, struct multipart *form,
                       const struct guest_place *given, struct error *error)
{
    struct guest_place place = *given;
    size_t count = json_array_size(upload->written);
    if (*place.path && count > 0)
        return refusal(error, EINVAL,
                       "several files cannot go to one path; leave the query's path out");
    if (count == FILE_LIMIT || upload->reply_size > REPLY_LIMIT)
        return refusal(
            error, EMSGSIZE,
            "the form is too long; its first %zu files are written, so send the rest in another",
            count);
    place.path = *place.path ? place.path : form->filename;
    if (!place.path || !*place.path)
        return refusal(error, EINVAL, "a part has no filename; give one, or a path in the query");
    scoped_fd int stream =
        sandbox_file_open_writing(upload->sandbox, place, &upload->metadata, error);
    for (struct wire_reader piece; stream >= 0 && multipart_read(form, &piece, error);) {
        if (piece.size == 0)
            return finish(upload, stream, error);
        if (!guest_file_write(stream, piece.data, piece.size, error))
            break;
    }
    return false;
}

static bool write_form(struct upload *upload, const struct guest_place *place, struct error *error)
{
    scoped_multipart struct multipart form = {0};
    if (!multipart_open(&form, http_header(upload->body.request, "Content-Type"), body_read,
                        &upload->body, error))
        return false;
    for (bool found; multipart_next(&form, &found, error);) {
        if (!found)
            return json_array_size(upload->written) > 0 ||
                   refusal(error, EINVAL, "the form has no part named 'file'; add one");
        if (text_equal(form.name, "file") && !write_part(upload, &form, place, error))
            break;
    }
    return false;
}

bool contents_upload(struct http_request *request, struct sandbox *sandbox,
                     const struct guest_place *place, struct error *error)
{
    scoped(upload_clear) struct upload upload = {.sandbox = sandbox, .written = json_array()};
    http_visit_headers(request, note_metadata, &upload.metadata);
    if (upload.metadata.count > 0)
        upload.described_metadata = document_pairs(&upload.metadata, document_escaped_text);
    if (!body_open(&upload.body, request, error) ||
        !(body_has_type(request, "multipart/form-data") ? write_form(&upload, place, error)
                                                        : write_body(&upload, place, error)))
        return false;
    http_reply_json(request, 200, take_pointer(&upload.written));
    return true;
}
