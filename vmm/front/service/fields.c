#include "vmm/front/service/fields.h"

#include "vmm/base/units.h"

static json_t *find(json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

static bool must_be(const char *name, const char *kind, struct error *error)
{
    return refusal(error, EINVAL, "%s must be %s", name, kind);
}

bool field_text(json_t *object, const char *name, const char **text, struct error *error)
{
    json_t *value = find(object, name);
    *text = json_string_value(value) ?: *text;
    return !value || json_is_string(value) || must_be(name, "a string", error);
}

bool field_object(json_t *object, const char *name, json_t **value, struct error *error)
{
    json_t *found = find(object, name);
    *value = found ?: *value;
    return !found || json_is_object(found) || must_be(name, "an object", error);
}

bool field_flag(json_t *object, const char *name, bool *flag, struct error *error)
{
    json_t *value = find(object, name);
    *flag = value ? json_is_true(value) : *flag;
    return !value || json_is_boolean(value) || must_be(name, "true or false", error);
}

bool field_integer(json_t *object, const char *name, int64_t least, int64_t most, int64_t *value,
                   struct error *error)
{
    json_t *found = find(object, name);
    if (!found)
        return true;
    json_int_t number = json_integer_value(found);
    if (!json_is_integer(found) || number < least || number > most)
        return refusal(error, EINVAL, "%s must be a whole number from %lld to %lld", name,
                       (long long)least, (long long)most);
    *value = number;
    return true;
}

bool field_duration(json_t *object, const char *name, int64_t most_milliseconds,
                    int64_t *milliseconds, struct error *error)
{
    int64_t seconds = -1;
    if (!field_integer(object, name, 0, most_milliseconds / 1000, &seconds, error)) {
        error_append(error, " seconds, which is this service's longest lease");
        return false;
    }
    *milliseconds = seconds < 0 ? *milliseconds : seconds * 1000;
    return true;
}

bool field_text_list(json_t *object, const char *name, struct text_list *list, struct error *error)
{
    json_t *array = find(object, name);
    for (size_t index = 0; index < json_array_size(array); index++) {
        const char *text = json_string_value(json_array_get(array, index));
        if (!text)
            return must_be(name, "an array of strings", error);
        text_list_add(list, text);
    }
    return !array || json_is_array(array) || must_be(name, "an array of strings", error);
}

bool field_pairs(json_t *object, const char *name, json_t **pairs, struct error *error)
{
    if (!field_object(object, name, pairs, error))
        return false;
    if (json_object_size(*pairs) > FIELD_PAIR_COUNT_LIMIT)
        return refusal(error, EINVAL, "%s may have at most %d entries", name,
                       FIELD_PAIR_COUNT_LIMIT);
    size_t size = 0;
    for (void *at = json_object_iter(*pairs); at; at = json_object_iter_next(*pairs, at)) {
        if (!json_is_string(json_object_iter_value(at)))
            return must_be(name, "an object of strings", error);
        size += json_object_iter_key_len(at) + json_string_length(json_object_iter_value(at));
    }
    return size <= FIELD_PAIRS_LIMIT ||
           refusal(error, EINVAL, "%s is larger than the limit of %s; put the rest in a file", name,
                   units_format_size(FIELD_PAIRS_LIMIT).text);
}

bool field_refuse_unimplemented(json_t *object, const char *const *names, struct error *error)
{
    for (; *names; names++) {
        json_t *value = find(object, *names);
        if (json_object_size(value) + json_array_size(value) + json_string_length(value) > 0)
            return refusal(error, ENOSYS, "%s is not implemented by Cordon; leave it out", *names);
    }
    return true;
}

bool field_refuse_dropping_memory(json_t *object, const char *name, struct error *error)
{
    bool keeps = true;
    return field_flag(object, name, &keeps, error) &&
           (keeps || refusal(error, ENOSYS,
                             "%s: false is not implemented by Cordon, which always saves "
                             "memory with the disk; leave it out",
                             name));
}
