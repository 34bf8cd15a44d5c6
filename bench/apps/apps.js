// node apps.js NAME PASSWORD ADDRESS...; ../libraries.go says what it reads and prints.

import assert from "node:assert";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { RedisStore } from "connect-redis";
import express from "express";
import session from "express-session";
import { createClient } from "redis";

const [password, ...addresses] = process.argv.slice(3);
const value = "v".repeat(100);

// Starts one host's server, with the Redis at an address, and returns its URL.
async function serve(address) {
  const client = await createClient({ url: `redis://:${password}@${address}/1` }).connect();
  const server = express()
    .use(session({ store: new RedisStore({ client }), secret: "benchmark", resave: false, saveUninitialized: false }))
    .get("/login", (request, response) => response.send((request.session.user = value)))
    .get("/", (request, response) => response.send(request.session.user))
    .listen(0, "127.0.0.1");
  await once(server, "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

const hosts = await Promise.all(addresses.map(serve));
const login = await fetch(`${hosts[0]}/login`);
await login.text();
const cookie = login.headers.get("set-cookie").split(";")[0];

let requests = 0;
for await (const _ of createInterface({ input: process.stdin })) {
  const host = hosts[requests++ % hosts.length];
  const start = performance.now();
  assert.equal(await (await fetch(host, { headers: { cookie } })).text(), value);
  console.log((performance.now() - start) * 1e3);
}
process.exit();
