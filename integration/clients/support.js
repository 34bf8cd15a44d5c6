// What the Node.js tests share. scripts/test-clients.sh starts the servers.
import assert from 'node:assert/strict';
import { after, beforeEach } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import Redis from 'ioredis';

const PATIENCE_MS = 10_000;

function address(variable) {
  assert.ok(process.env[variable], `${variable} is not set: run scripts/test-clients.sh`);
  return { host: '127.0.0.1', port: Number(process.env[variable]) };
}

export const proxy = address('PROXY_PORT');
/** A client of the server itself, for what happens behind the proxy's back. */
export const direct = new Redis(address('SERVER_PORT'));
const observer = new Redis(proxy);

beforeEach(() => observer.flushall());
after(() => [direct, observer].forEach((client) => client.disconnect()));

export async function until(condition, what) {
  const deadline = performance.now() + PATIENCE_MS;
  while (!(await condition())) {
    assert.ok(performance.now() < deadline, `waiting until ${what}`);
    await sleep(5);
  }
}

export function untilBlocked(count) {
  const line = `\nblocked_clients:${count}\r`;
  return until(async () => (await direct.info('clients')).includes(line), `${count} clients are blocked`);
}

async function hits() {
  return Number(/^hits:(\d+)/m.exec(await observer.call('NEARSIDE', 'INFO'))[1]);
}

/** Repeats a read, which must always be right, until it is a hit. */
export function assertCached(read, expected) {
  return until(async () => {
    const before = await hits();
    assert.deepEqual(await read(), expected);
    return (await hits()) > before;
  }, 'the read is a hit');
}

export const range = (count) => Array.from({ length: count }, (_, i) => i);

/** Has the clients race to increment the cached key "n", and checks the sum. */
export async function assertCounts(clients, increment) {
  const rounds = 50;
  await clients[0].set('n', '0');
  await assertCached(() => clients[0].get('n'), '0');
  await Promise.all(
    clients.map(async (client) => {
      for (let i = 0; i < rounds; i++) await increment(client);
    }),
  );
  assert.equal(await direct.get('n'), String(clients.length * rounds));
}
