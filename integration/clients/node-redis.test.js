// node-redis works through the proxy as it does on Redis.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createClient, WatchError } from 'redis';
import { assertCached, assertCounts, direct, proxy, range, until, untilBlocked } from './support.js';

async function connect(t) {
  const client = await createClient({ url: `redis://${proxy.host}:${proxy.port}` }).connect();
  t.after(() => client.isOpen && client.destroy());
  return client;
}

const connectMany = (t) => Promise.all(range(4).map(() => connect(t)));

test('node-redis: repeated reads are hits', async (t) => {
  const client = await connect(t);
  const scored = [{ value: 'a', score: 1.5 }];
  await Promise.all([client.set('string', 'é\r\n'), client.hSet('hash', { a: '1' }), client.zAdd('zset', scored)]);
  await assertCached(() => client.get('string'), 'é\r\n');
  await assertCached(() => client.mGet(['string', 'absent']), ['é\r\n', null]);
  await assertCached(async () => ({ ...(await client.hGetAll('hash')) }), { a: '1' });
  await assertCached(() => client.zRangeWithScores('zset', 0, -1), scored);
});

test('node-redis: a write around the proxy replaces a cached value', async (t) => {
  const client = await connect(t);
  await assertCached(() => client.get('key'), null);
  await direct.set('key', 'new');
  await until(async () => (await client.get('key')) === 'new', 'the write shows');
});

test('node-redis: a pipeline reads its own writes', async (t) => {
  const client = await connect(t);
  await assertCached(() => client.get('n'), null);
  const replies = await Promise.all(range(500).flatMap(() => [client.incr('n'), client.get('n')]));
  assert.deepEqual(replies, range(500).flatMap((i) => [i + 1, String(i + 1)]));
});

test('node-redis: a read pipelined behind a write to another key is a hit', async (t) => {
  const client = await connect(t);
  await client.set('steady', 'v');
  await assertCached(() => Promise.all([client.set('other', 'x'), client.get('steady')]), ['OK', 'v']);
});

test('node-redis: WATCH aborts when the key changes', async (t) => {
  const client = await connect(t);
  await client.watch('key');
  await direct.set('key', 'theirs');
  await assert.rejects(client.multi().set('key', 'mine').exec(), WatchError);
  assert.equal(await client.get('key'), 'theirs');
});

test('node-redis: WATCH loses no increment', async (t) => {
  await assertCounts(await connectMany(t), async (client) => {
    for (;;) {
      await client.watch('n');
      const n = Number(await client.get('n'));
      try {
        return await client.multi().set('n', n + 1).exec();
      } catch (error) {
        if (!(error instanceof WatchError)) throw error;
      }
    }
  });
});

test('node-redis: a lock loses no increment', async (t) => {
  await assertCounts(await connectMany(t), async (client) => {
    await until(() => client.set('lock', 'held', { condition: 'NX' }), 'the lock is free');
    await client.set('n', Number(await client.get('n')) + 1);
    await client.del('lock');
  });
});

test("node-redis: a script's undeclared write is seen", async (t) => {
  const client = await connect(t);
  const sha = await client.scriptLoad("return redis.call('INCR', ARGV[1])");
  await assertCached(() => client.get('n'), null);
  assert.deepEqual(await Promise.all([client.evalSha(sha, { arguments: ['n'] }), client.get('n')]), [1, '1']);
});

test('node-redis: a subscriber gets messages, and hits once it has unsubscribed', async (t) => {
  const [subscriber, publisher] = [await connect(t), await connect(t)];
  const heard = [];
  await subscriber.subscribe('news', (message) => heard.push(message));
  await subscriber.pSubscribe('n*', (message, channel) => heard.push(`${channel}: ${message}`));
  assert.equal(await publisher.publish('news', 'hello'), 2);
  await until(() => heard.length === 2, 'both messages have come');
  assert.deepEqual(heard, ['hello', 'news: hello']);
  await Promise.all([subscriber.unsubscribe(), subscriber.pUnsubscribe()]);
  await assertCached(() => subscriber.get('key'), null);
});

test('node-redis: a read behind a blocking pop waits for it', async (t) => {
  const [consumer, producer] = [await connect(t), await connect(t)];
  await assertCached(() => consumer.get('key'), null);
  const replies = Promise.all([consumer.blPop('list', 0), consumer.get('key')]);
  await untilBlocked(1);
  await producer.set('key', 'new');
  await producer.rPush('list', 'job');
  assert.deepEqual(await replies, [{ key: 'list', element: 'job' }, 'new']);
});
