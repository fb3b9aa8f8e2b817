/* What minium changes in Lua 5.1. lua.h includes this in each of Lua's files, and each of those first
 * defines its own name, such as lstring_c, so a function can be renamed in one file alone. */

#include <stdbool.h>

/* The start of `Attached` in attached.rs, which is what the allocator is handed. */
struct minium_host {
    unsigned int (*hash_long_string)(const char *bytes, size_t len);
    void (*write_number)(char *text, double number);
    /* No Rust frame lies between here and the nearest protected call. */
    bool may_throw;
    bool wants_collection;
};

#define minium_host(L) ((struct minium_host *)G(L)->ud)

_Noreturn void minium_fail(const char *rule);

/* Indexes, types and room on the stack are checked in every build. */
#undef luai_apicheck
#define luai_apicheck(L, rule) { if (__builtin_expect(!(rule), 0)) minium_fail(#rule); }

#undef LUAI_THROW
#define LUAI_THROW(L, jump) \
    (minium_host(L)->may_throw ? _longjmp((jump)->b, 1) : minium_fail("no error skips a Rust frame"))

/* The C library takes hundreds of nanoseconds over either. The first is used only where `L` is. */
#undef lua_number2str
#define lua_number2str(text, number) minium_host(L)->write_number(text, number)
#undef lua_str2number
#define lua_str2number minium_read_number
double minium_read_number(const char *text, char **end);

#ifndef lgc_c
#define luaC_step minium_step
#endif

#ifdef lbaselib_c
#define lua_checkstack minium_checkstack
#endif

/* The definitions are compiled once, in the file whose private `newlstr` they need. */
#ifdef lstring_c

#include <stdio.h>
#include <stdlib.h>

/* The internal headers need these from further down lua.h. */
typedef LUA_NUMBER lua_Number;
typedef LUA_INTEGER lua_Integer;
typedef struct lua_Debug lua_Debug;
typedef void (*lua_Hook)(lua_State *, lua_Debug *);
LUA_API const char *lua_tolstring(lua_State *, int, size_t *);
LUA_API void lua_pushlstring(lua_State *, const char *, size_t);
LUA_API void lua_createtable(lua_State *, int, int);
LUA_API int lua_type(lua_State *, int);
LUA_API void lua_settop(lua_State *, int);
LUA_API void lua_rawset(lua_State *, int);
LUA_API int lua_checkstack(lua_State *, int);

#undef luaC_step
#include "ldo.h"
#include "lstring.h"

void minium_fail(const char *rule) {
    fprintf(stderr, "Lua's interface was misused: expected %s\n", rule);
    abort();
}

/* As strtod, and quicker for a string of nothing but digits that a double holds exactly. */
double minium_read_number(const char *text, char **end) {
    long whole = 0;
    int len = 0;
    while (len < 15 && text[len] >= '0' && text[len] <= '9') whole = whole * 10 + (text[len++] - '0');
    if (text[len] != '\0') return strtod(text, end);
    *end = (char *)text + len;
    return whole;
}

/* Strings */

/* Up to this length the hash is Lua's own, over every byte as in Redis, so that `pairs` has the same
 * order. That hash takes several cycles a byte, which is too slow for values. */
#define LONGEST_SHORT_STRING 64

static TString *newlstr(lua_State *, const char *, size_t, unsigned int);

static unsigned int hash_string(lua_State *L, const char *bytes, size_t len) {
    if (len > LONGEST_SHORT_STRING) return minium_host(L)->hash_long_string(bytes, len);
    unsigned int hash = len;
#pragma GCC unroll 8
    while (len > 0) hash ^= (hash << 5) + (hash >> 2) + (unsigned char)bytes[--len];
    return hash;
}

/* Stands in for the stock one, which hashes 32 bytes of a string however long it is. */
TString *luaS_newlstr(lua_State *L, const char *bytes, size_t len) {
    unsigned int hash = hash_string(L, bytes, len);
    GCObject *entry = G(L)->strt.hash[lmod(hash, G(L)->strt.size)];
    while (entry && (entry->ts.tsv.hash != hash || entry->ts.tsv.len != len ||
                     memcmp(getstr(&entry->ts), bytes, len) != 0))
        entry = entry->gch.next;
    if (!entry) return newlstr(L, bytes, len, hash);
    /* It may be garbage that is about to be swept. */
    if (isdead(G(L), entry)) changewhite(entry);
    return &entry->ts;
}

/* Null unless `index` names a value on the running function's stack. */
static inline StkId on_stack(lua_State *L, int index) {
    size_t count = L->top - L->base, place = index > 0 ? (size_t)index - 1 : count + index;
    return index > LUA_REGISTRYINDEX && place < count ? L->base + place : NULL;
}

/* As lua_type, and quicker for a value on the stack. */
int minium_type(lua_State *L, int index) {
    StkId slot = on_stack(L, index);
    return slot ? ttype(slot) : lua_type(L, index);
}

/* As lua_settop, and quicker at dropping values. */
void minium_set_top(lua_State *L, int index) {
    size_t count = L->top - L->base, kept = index >= 0 ? (size_t)index : count + index + 1;
    if (kept <= count) L->top = L->base + kept;
    else lua_settop(L, index);
}

/* As lua_tolstring, and keeps the string from the collector. Sets `pinned` unless it was kept already. */
const char *minium_pin(lua_State *L, int index, size_t *len, TString **pinned) {
    TString *string;
    StkId slot = on_stack(L, index);
    if (slot && ttisstring(slot)) {
        string = rawtsvalue(slot);
    } else {
        const char *bytes = lua_tolstring(L, index, NULL);
        if (!bytes) return NULL;
        string = (TString *)bytes - 1;
    }
    *len = string->tsv.len;
    if (!testbit(string->tsv.marked, FIXEDBIT)) {
        luaS_fix(string);
        *pinned = string;
    }
    return getstr(string);
}

void minium_unpin(TString *const *pinned, size_t count) {
    while (count > 0) resetbit(pinned[--count]->tsv.marked, FIXEDBIT);
}

/* Lua makes these messages where no error can be caught, so they must need no memory. */
void minium_prepare(lua_State *L) {
    luaS_fix(luaS_newliteral(L, "error in error handling"));
    luaS_fix(luaS_newliteral(L, "C stack overflow"));
    luaS_fix(luaS_newliteral(L, "cannot resume non-suspended coroutine"));
}

#define luaS_newlstr minium_unused_newlstr

/* Memory */

void minium_collect(lua_State *L) {
    minium_host(L)->wants_collection = false;
    if (luaZ_sizebuffer(&G(L)->buff) > LUA_MINBUFFER) luaZ_resizebuffer(L, &G(L)->buff, LUA_MINBUFFER);
    luaC_fullgc(L);
    /* That may have taken long, so the server is attended to next. */
    L->hookcount = 1;
}

/* The allocator cannot collect, so it has that done at the next point where Lua could. */
void minium_request_collection(lua_State *L) {
    minium_host(L)->wants_collection = true;
    G(L)->GCthreshold = 0;
}

void minium_step(lua_State *L) {
    if (minium_host(L)->wants_collection) minium_collect(L);
    else luaC_step(L);
}

/* `coroutine.resume` grows a stack other than the running one, on which no error can be thrown. */
int minium_checkstack(lua_State *L, int count) {
    bool may_throw = minium_host(L)->may_throw;
    minium_host(L)->may_throw = false;
    int has_room = lua_checkstack(L, count);
    minium_host(L)->may_throw = may_throw;
    return has_room;
}

/* Runs an operation whose memory may be refused. If it is, the stack is left as it was. */
static bool attempt(lua_State *L, Pfunc operation, void *input) {
    minium_host(L)->may_throw = true;
    int status = luaD_pcall(L, operation, input, savestack(L, L->top), 0);
    minium_host(L)->may_throw = false;
    if (status != 0) L->top--;
    return status == 0;
}

struct slice { const char *bytes; size_t len; };

static void push_slice(lua_State *L, void *input) {
    struct slice *slice = input;
    lua_pushlstring(L, slice->bytes, slice->len);
}

static void push_array(lua_State *L, void *len) { lua_createtable(L, *(int *)len, 0); }

static void set_entry(lua_State *L, void *table) { lua_rawset(L, *(int *)table); }

bool minium_try_push_string(lua_State *L, const char *bytes, size_t len) {
    return attempt(L, push_slice, &(struct slice){bytes, len});
}

bool minium_try_push_array(lua_State *L, int len) { return attempt(L, push_array, &len); }

bool minium_try_set(lua_State *L, int table) { return attempt(L, set_entry, &table); }

/* Whether a C function is running, and so has upvalues to index. */
bool minium_has_upvalues(lua_State *L) { return iscfunction(L->ci->func); }

#endif
