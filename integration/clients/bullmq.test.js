// BullMQ, which is scripts, streams and blocking pops, works through the proxy.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { FlowProducer, Queue, QueueEvents, Worker } from 'bullmq';
import { assertCached, proxy as connection, range, until, untilBlocked } from './support.js';

async function open(t, part) {
  t.after(() => part.close());
  await part.waitUntilReady();
  return part;
}

const openQueue = (t) => open(t, new Queue('jobs', { connection }));
const openWorker = (t, run, name) => open(t, new Worker('jobs', run, { connection, name }));
// From the start of the stream, so that a job cannot finish before anyone listens.
const openEvents = (t) => open(t, new QueueEvents('jobs', { connection, lastEventId: '0' }));

test('BullMQ: two workers run each job once', async (t) => {
  const queue = await openQueue(t);
  const ran = [];
  const square = async (job) => {
    ran.push(job.data.n);
    return job.data.n ** 2;
  };
  await Promise.all([openWorker(t, square), openWorker(t, square)]);
  const jobs = await queue.addBulk(range(200).map((n) => ({ name: 'square', data: { n } })));
  await until(async () => (await queue.getCompletedCount()) === 200, 'all jobs have run');
  assert.deepEqual(ran.sort((a, b) => a - b), range(200));
  await assertCached(async () => (await queue.getJob(jobs[7].id)).returnvalue, 49);
});

test('BullMQ: a delayed job is retried, and its result is announced', async (t) => {
  const [queue, events] = [await openQueue(t), await openEvents(t)];
  await openWorker(t, async (job) => {
    if (job.attemptsMade === 0) throw new Error('not yet');
    return job.attemptsMade;
  });
  const job = await queue.add('flaky', {}, { delay: 50, attempts: 2 });
  assert.equal(await job.waitUntilFinished(events), 1);
});

test("BullMQ: a flow's parent gets its children's results", async (t) => {
  const [flows, events] = [await open(t, new FlowProducer({ connection })), await openEvents(t)];
  await openWorker(t, async (job) => job.data.n ?? Object.values(await job.getChildrenValues()).sort());
  const children = [1, 2].map((n) => ({ name: 'child', queueName: 'jobs', data: { n } }));
  const { job } = await flows.add({ name: 'parent', queueName: 'jobs', data: {}, children });
  assert.deepEqual(await job.waitUntilFinished(events), [1, 2]);
});

test('BullMQ: getWorkers lists each worker once, until it closes', async (t) => {
  const queue = await openQueue(t);
  const names = async () => (await queue.getWorkers()).map((w) => w.rawname.split(':w:')[1]).sort();
  const first = await openWorker(t, async () => {}, 'first');
  await openWorker(t, async () => {}, 'second');
  await untilBlocked(2);
  assert.deepEqual(await names(), ['first', 'second']);
  await first.close();
  await until(async () => (await names()).join() === 'second', 'only the second worker is listed');
});
