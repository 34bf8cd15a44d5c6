// ioredis works through the proxy as it does on Redis.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import Redis from 'ioredis';
import { assertCached, assertCounts, direct, proxy, range, until, untilBlocked } from './support.js';

function connect(t) {
  const client = new Redis(proxy);
  t.after(() => client.disconnect());
  return client;
}

const connectMany = (t) => range(4).map(() => connect(t));

test('ioredis: repeated reads are hits', async (t) => {
  const client = connect(t);
  const bytes = Buffer.from([0, 255, 13, 10]);
  await Promise.all([client.set('string', bytes), client.hset('hash', { a: '1' }), client.zadd('zset', 1.5, 'a')]);
  await assertCached(() => client.getBuffer('string'), bytes);
  await assertCached(() => client.mgetBuffer('string', 'absent'), [bytes, null]);
  await assertCached(() => client.hgetall('hash'), { a: '1' });
  await assertCached(() => client.zrange('zset', 0, -1, 'WITHSCORES'), await direct.zrange('zset', 0, -1, 'WITHSCORES'));
});

test('ioredis: a pipeline reads its own writes and keeps an error in its place', async (t) => {
  const client = connect(t);
  await assertCached(() => client.get('n'), null);
  const replies = await client.pipeline().get('n').incr('n').hgetall('n').get('n').exec();
  assert.deepEqual(replies.map(([error, value]) => error?.message.split(' ')[0] ?? value), [null, 1, 'WRONGTYPE', '1']);
});

test('ioredis: WATCH aborts when the key changes', async (t) => {
  const client = connect(t);
  await client.watch('key');
  await direct.set('key', 'theirs');
  assert.equal(await client.multi().set('key', 'mine').exec(), null);
  assert.equal(await client.get('key'), 'theirs');
});

test('ioredis: WATCH loses no increment', async (t) => {
  await assertCounts(connectMany(t), async (client) => {
    for (;;) {
      await client.watch('n');
      const n = Number(await client.get('n'));
      if (await client.multi().set('n', n + 1).exec()) return;
    }
  });
});

test('ioredis: a read pipelined behind taking a lock loses no increment', async (t) => {
  await assertCounts(connectMany(t), (client) =>
    until(async () => {
      const [[, taken], [, n]] = await client.pipeline().set('lock', 'held', 'NX').get('n').exec();
      return taken && client.pipeline().set('n', Number(n) + 1).del('lock').exec();
    }, 'the lock is free'),
  );
});

test('ioredis: a defined command is reloaded and its undeclared write is seen', async (t) => {
  const client = connect(t);
  client.defineCommand('bump', { numberOfKeys: 0, lua: "return redis.call('INCR', ARGV[1])" });
  await client.set('n', 0);
  for (const n of range(2)) {
    await assertCached(() => client.get('n'), String(n));
    await client.script('FLUSH');
    assert.equal(await client.bump('n'), n + 1);
    assert.equal(await client.get('n'), String(n + 1));
  }
});

test('ioredis: a subscriber gets messages, and subscribes again when it is killed', async (t) => {
  const [subscriber, publisher] = [connect(t), connect(t)];
  const assertHears = async (text) => {
    const message = once(subscriber, 'message');
    await until(() => publisher.publish('news', text), 'it has subscribed');
    assert.deepEqual(await message, ['news', text]);
  };
  await subscriber.subscribe('news');
  await assertHears('before');
  assert.equal(await direct.client('KILL', 'TYPE', 'pubsub'), 1);
  await assertHears('after');
});

test('ioredis: a blocking pop waits for a push, its timeout or CLIENT UNBLOCK', async (t) => {
  const [consumer, other] = [connect(t), connect(t)];
  assert.equal(await consumer.blpop('list', 0.01), null);
  const popped = consumer.blpop('list', 0);
  await untilBlocked(1);
  await other.rpush('list', 'job');
  assert.deepEqual(await popped, ['list', 'job']);

  const id = await consumer.client('ID');
  const unblocked = consumer.blpop('list', 0);
  await untilBlocked(1);
  assert.equal(await other.client('UNBLOCK', id), 1);
  assert.equal(await unblocked, null);
});
