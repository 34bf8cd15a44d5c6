/* A module for the tests of cache.module-reads. Its commands work on string keys.
 * It needs no header, since a server hands out its API by name. */

#include <stddef.h>

typedef struct Context Context;
typedef struct String String;
typedef struct Key Key;
typedef int (*Command)(Context *, String **, int);

enum { READ = 1, WRITE = 2, RESP3 = 1 << 22 };

static int (*CreateCommand)(Context *, const char *, Command, const char *, int, int, int);
static void (*SetModuleAttribs)(Context *, const char *, int, int);
static void (*AutoMemory)(Context *);
static int (*GetContextFlags)(Context *);
static Key *(*OpenKey)(Context *, String *, int);
static char *(*StringDMA)(Key *, size_t *, int);
static int (*StringSet)(Key *, String *);
static int (*WrongArity)(Context *);
static int (*ReplyWithArray)(Context *, long);
static int (*ReplyWithBool)(Context *, int); /* from Redis 7.0 on */
static int (*ReplyWithLongLong)(Context *, long long);
static int (*ReplyWithNull)(Context *);
static int (*ReplyWithNullArray)(Context *);
static int (*ReplyWithSimpleString)(Context *, const char *);
static int (*ReplyWithString)(Context *, String *);
static int (*ReplyWithStringBuffer)(Context *, const char *, size_t);

/* valueOf returns NULL unless the key is a string. */
static char *valueOf(Context *ctx, String *name, size_t *size) {
	AutoMemory(ctx);
	Key *key = OpenKey(ctx, name, READ);
	return key ? StringDMA(key, size, READ) : NULL;
}

/* TEST.GET key [default] */
static int get(Context *ctx, String **argv, int argc) {
	if (argc < 2) return WrongArity(ctx);
	size_t size;
	char *value = valueOf(ctx, argv[1], &size);
	if (value) return ReplyWithStringBuffer(ctx, value, size);
	return argc > 2 ? ReplyWithString(ctx, argv[2]) : ReplyWithNull(ctx);
}

/* TEST.HAS key gives a boolean, as BF.EXISTS does. */
static int has(Context *ctx, String **argv, int argc) {
	if (argc != 2) return WrongArity(ctx);
	size_t size;
	int found = valueOf(ctx, argv[1], &size) != NULL;
	return ReplyWithBool ? ReplyWithBool(ctx, found) : ReplyWithLongLong(ctx, found);
}

/* TEST.LIST key gives a null array for an absent key, which RESP3 cannot tell from another null. */
static int list(Context *ctx, String **argv, int argc) {
	if (argc != 2) return WrongArity(ctx);
	size_t size;
	char *value = valueOf(ctx, argv[1], &size);
	if (!value) return ReplyWithNullArray(ctx);
	ReplyWithArray(ctx, 1);
	return ReplyWithStringBuffer(ctx, value, size);
}

/* TEST.PROTOCOL key answers each protocol in its own way, from Redis 7.0 on. */
static int protocol(Context *ctx, String **argv, int argc) {
	return ReplyWithSimpleString(ctx, GetContextFlags(ctx) & RESP3 ? "three" : "two");
}

/* TEST.SET key value */
static int set(Context *ctx, String **argv, int argc) {
	if (argc != 3) return WrongArity(ctx);
	AutoMemory(ctx);
	StringSet(OpenKey(ctx, argv[1], WRITE), argv[2]);
	return ReplyWithSimpleString(ctx, "OK");
}

int RedisModule_OnLoad(Context *ctx, String **argv, int argc) {
	int (*getAPI)(const char *, void *) = ((void **)ctx)[0];
#define FETCH(name) getAPI("RedisModule_" #name, &name)
	FETCH(CreateCommand);
	FETCH(SetModuleAttribs);
	FETCH(AutoMemory);
	FETCH(GetContextFlags);
	FETCH(OpenKey);
	FETCH(StringDMA);
	FETCH(StringSet);
	FETCH(WrongArity);
	FETCH(ReplyWithArray);
	FETCH(ReplyWithBool);
	FETCH(ReplyWithLongLong);
	FETCH(ReplyWithNull);
	FETCH(ReplyWithNullArray);
	FETCH(ReplyWithSimpleString);
	FETCH(ReplyWithString);
	FETCH(ReplyWithStringBuffer);

	SetModuleAttribs(ctx, "test", 1, 1);
	CreateCommand(ctx, "test.get", get, "readonly", 1, 1, 1);
	CreateCommand(ctx, "test.has", has, "readonly", 1, 1, 1);
	CreateCommand(ctx, "test.list", list, "readonly", 1, 1, 1);
	CreateCommand(ctx, "test.protocol", protocol, "readonly", 1, 1, 1);
	CreateCommand(ctx, "test.set", set, "write", 1, 1, 1);
	/* These are TEST.GET, declared in ways that rule out caching. */
	CreateCommand(ctx, "test.keyless", get, "readonly", 0, 0, 0);
	CreateCommand(ctx, "test.many", get, "readonly", 1, -1, 1);
	CreateCommand(ctx, "test.second", get, "readonly", 2, 2, 1);
	return 0;
}
