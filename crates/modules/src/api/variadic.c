/* The functions that take `...` or a `long double`. Each turns its arguments into plain ones, and
 * leaves the work to a function of the same crate. */

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK, ERR };
enum { LONGEST_NUMBER = 5 * 1024 };

/* Each reads one argument, for Rust to call as it walks a format. */
void *minium_next_pointer(va_list *arguments) { return va_arg(*arguments, void *); }
size_t minium_next_size(va_list *arguments) { return va_arg(*arguments, size_t); }
long long minium_next_integer(va_list *arguments) { return va_arg(*arguments, long long); }

#define WITH_ARGUMENTS(last, statement) \
    va_list arguments;                  \
    va_start(arguments, last);          \
    statement;                          \
    va_end(arguments)

void *minium_call(void *, const char *, const char *, va_list *);
int minium_replicate(void *, const char *, const char *, va_list *);
void minium_emit(void *, const char *, const char *, va_list *);
int minium_hash_set(void *, int, va_list *);
int minium_hash_get(void *, int, va_list *);

void *minium_Call(void *context, const char *name, const char *format, ...) {
    WITH_ARGUMENTS(format, void *reply = minium_call(context, name, format, &arguments));
    return reply;
}

int minium_Replicate(void *context, const char *name, const char *format, ...) {
    WITH_ARGUMENTS(format, int status = minium_replicate(context, name, format, &arguments));
    return status;
}

void minium_EmitAOF(void *io, const char *name, const char *format, ...) {
    WITH_ARGUMENTS(format, minium_emit(io, name, format, &arguments));
}

int minium_HashSet(void *key, int flags, ...) {
    WITH_ARGUMENTS(flags, int count = minium_hash_set(key, flags, &arguments));
    return count;
}

int minium_HashGet(void *key, int flags, ...) {
    WITH_ARGUMENTS(flags, int status = minium_hash_get(key, flags, &arguments));
    return status;
}

typedef void *Sink(void *target, const char *label, const char *text, size_t len);
Sink minium_new_string, minium_reply_error, minium_reply_number, minium_log, minium_log_io,
    minium_save_string;

static void *print_list(Sink *sink, void *target, const char *label, const char *format,
                        va_list arguments) {
    char small[256];
    va_list again;
    va_copy(again, arguments);
    int len = vsnprintf(small, sizeof small, format, arguments);
    char *large = len >= (int)sizeof small ? malloc((size_t)len + 1) : NULL;
    if (large) {
        vsnprintf(large, (size_t)len + 1, format, again);
    } else if (len < 0 || len >= (int)sizeof small) {
        len = 0;
    }
    va_end(again);
    void *result = sink(target, label, large ? large : small, (size_t)len);
    free(large);
    return result;
}

void *minium_CreateStringPrintf(void *context, const char *format, ...) {
    WITH_ARGUMENTS(format,
                   void *string = print_list(minium_new_string, context, NULL, format, arguments));
    return string;
}

int minium_ReplyWithErrorFormat(void *context, const char *format, ...) {
    WITH_ARGUMENTS(format, print_list(minium_reply_error, context, NULL, format, arguments));
    return OK;
}

void minium_Log(void *context, const char *level, const char *format, ...) {
    WITH_ARGUMENTS(format, print_list(minium_log, context, level, format, arguments));
}

void minium_LogIOError(void *io, const char *level, const char *format, ...) {
    WITH_ARGUMENTS(format, print_list(minium_log_io, io, level, format, arguments));
}

/* With no exponent, and no zeros at the end of its fraction. */
static size_t spell_plainly(char *text, long double number) {
    size_t len = (size_t)snprintf(text, LONGEST_NUMBER, "%.17Lf", number);
    if (!isfinite(number)) return isnan(number) ? (size_t)sprintf(text, "nan") : len;
    while (text[len - 1] == '0') len--;
    len -= text[len - 1] == '.';
    return len == 2 && !memcmp(text, "-0", 2) ? (size_t)sprintf(text, "0") : len;
}

void *minium_CreateStringFromLongDouble(void *context, long double number, int is_plain) {
    char text[LONGEST_NUMBER];
    size_t len = is_plain || isnan(number) ? spell_plainly(text, number)
                                           : (size_t)sprintf(text, "%.17Lg", number);
    return minium_new_string(context, NULL, text, len);
}

int minium_ReplyWithLongDouble(void *context, long double number) {
    char text[LONGEST_NUMBER];
    minium_reply_number(context, NULL, text, spell_plainly(text, number));
    return OK;
}

void minium_SaveLongDouble(void *io, long double number) {
    char text[64];
    minium_save_string(io, NULL, text, (size_t)sprintf(text, "%La", number));
}

const char *minium_string_bytes(const void *string, size_t *len);
void *minium_load_string(void *io);
void minium_free_string(void *string);

int minium_StringToLongDouble(const void *string, long double *result) {
    size_t len;
    const char *text = minium_string_bytes(string, &len);
    if (len == 0 || len >= LONGEST_NUMBER || isspace((unsigned char)text[0])) return ERR;
    char *end;
    errno = 0;
    long double number = strtold(text, &end);
    int is_out_of_range = errno == ERANGE && (isinf(number) || number == 0);
    if (end != text + len || is_out_of_range || isnan(number)) return ERR;
    if (result) *result = number;
    return OK;
}

long double minium_LoadLongDouble(void *io) {
    void *string = minium_load_string(io);
    if (!string) return 0;
    long double number = strtold(minium_string_bytes(string, NULL), NULL);
    minium_free_string(string);
    return number;
}
